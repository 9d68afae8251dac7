"""Tables with a row for each of several methods of testing."""

from collections.abc import Mapping
from typing import Self

from estimable.core.table import Count, Key, Number, Table
from estimable.models.fit import Test


class NamedTests(Table):
    method: Key
    statistic: Number
    df: Count
    df_error: Number
    p_value: Number

    @classmethod
    def of(cls, tests: Mapping[str, Test]) -> Self:
        return cls.of_rows(rows_of(tests))


class AssumptionTests(NamedTests):
    """The tests of the model's assumptions that apply to it."""


def rows_of(tests: Mapping[str, Test]) -> list[tuple[str, float, int, float, float]]:
    return [(name, t.statistic, t.df, t.df_error, t.p_value) for name, t in tests.items()]
