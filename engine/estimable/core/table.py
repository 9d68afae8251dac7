"""Result tables. Their annotations are the one definition behind every schema and rendering."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from operator import attrgetter
from types import NoneType
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_type_hints,
)

import numpy as np

from estimable.core.arrays import Bools, Floats, Ints
from estimable.core.factor import Factor

_KEPT_ROWS = 64


class Kind(NamedTuple):
    cell: type
    is_key: bool = False


_Texts = Sequence[str | None] | Factor | str | None
_Counts = Ints | Sequence[int | None] | int | None

# A single value stands for a whole column of it. NaN and infinity become null.
Number = Annotated[Floats | Ints | Sequence[float | None] | float | None, Kind(float)]
Count = Annotated[_Counts, Kind(int)]
Text = Annotated[_Texts, Kind(str)]
Flag = Annotated[Bools | Sequence[bool] | bool | None, Kind(bool)]
Key = Annotated[_Texts, Kind(str, is_key=True)]
CountKey = Annotated[_Counts, Kind(int, is_key=True)]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class _Record:
    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, eq=False, repr=False)(cls)  # frozen as a `record` is


class Table(_Record):
    """Columns of equal length. Those that identify a row come first."""

    __slots__ = ("_rows",)  # apart from `vars`, which are the columns
    kinds: ClassVar[dict[str, Kind]]
    split: Key = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        hints = get_type_hints(cls, include_extras=True)
        kinds = [(name, get_args(hint)[-1]) for name, hint in hints.items() if name != "kinds"]
        cls.kinds = dict(sorted(kinds, key=lambda column: not column[1].is_key))

    def __len__(self) -> int:
        for column in vars(self).values():
            if type(column) in _SEQUENCES:
                return len(column.codes if type(column) is Factor else column)
        return 1

    def cells(self, name: str) -> list[Any]:
        return list(_cells(getattr(self, name), len(self)))

    def numbers(self, name: str) -> Floats:
        """A numeric column, with NaN for every null."""
        values = np.broadcast_to(np.asarray(getattr(self, name), dtype=np.float64), len(self))
        return np.where(np.isinf(values), np.nan, values)

    def take(self, rows: slice) -> Self:
        def cut(column: Any) -> Any:
            if is_single(column):
                return column
            return column.take(rows) if type(column) is Factor else column[rows]

        return type(self)(**{name: cut(getattr(self, name)) for name in self.kinds})

    def rows(self) -> list[dict[str, Any]]:
        """A short table keeps them: a report's sentences and its rendering read the same ones."""
        if (rows := getattr(self, "_rows", None)) is None:
            rows = self._copies_of_one_row()
            if len(rows) <= _KEPT_ROWS:
                object.__setattr__(self, "_rows", rows)
        return rows

    def row_at(self, place: int) -> dict[str, Any]:
        is_short = len(self) <= _KEPT_ROWS
        return self.rows()[place] if is_short else self.take(slice(place, place + 1)).rows()[0]

    def _copies_of_one_row(self) -> list[dict[str, Any]]:
        """That row holds the columns of a single value, which most are."""
        shared = self.kinds | vars(self)
        rows = [shared.copy() for _ in range(len(self))]
        for name, column in shared.items():
            if cells := _SEQUENCES.get(type(column)):
                for row, cell in zip(rows, cells(column), strict=True):
                    row[name] = cell
        return rows

    @classmethod
    def of_rows(cls, rows: Iterable[Sequence[Any]]) -> Self:
        """From rows whose cells run in the order of the columns, without `split`."""
        names = list(cls.kinds)[1:]
        columns = list(zip(*rows, strict=True)) or [()] * len(names)
        return cls(**dict(zip(names, columns, strict=True)))

    @classmethod
    def concatenate(cls, tables: Iterable[Self], splits: Sequence[str | None] = ()) -> Self:
        """`splits` names each table's split."""
        tables = list(tables)
        if len(tables) == 1 and not splits:
            return tables[0]
        lengths = list(map(len, tables))
        columns: dict[str, Any] = {}
        for name in cls.kinds:
            parts: list[Any] = [
                *(splits if splits and name == "split" else map(attrgetter(name), tables))
            ]
            forms = set(map(type, parts))
            if forms == {np.ndarray}:
                columns[name] = np.concatenate(parts)
            elif forms <= {list, tuple}:
                columns[name] = list(chain.from_iterable(parts))
            elif forms != {NoneType} or name == "split":
                columns[name] = list(chain.from_iterable(map(_cells, parts, lengths)))
            else:
                columns[name] = None
        return cls(**columns)


_SEQUENCES: dict[type, Callable[[Any], Iterable[Any]]] = {
    np.ndarray: np.ndarray.tolist,
    np.memmap: np.ndarray.tolist,
    Factor: Factor.names,
    list: iter,
    tuple: iter,
}


def is_single(column: Any) -> bool:
    """Whether one value stands for the whole column."""
    return type(column) not in _SEQUENCES


def _cells(column: Any, length: int) -> Iterable[Any]:
    return repeat(column, length) if is_single(column) else _SEQUENCES[type(column)](column)


_Table = TypeVar("_Table", bound=Table)
OnRequest = Annotated[_Table | None, "on request"]
"""A table that is computed only when `tables` names it."""


class Tables(_Record):
    """The tables of one analysis, in order. None is a table that does not apply."""

    types: ClassVar[dict[str, type[Table]]]
    on_request: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        hints = get_type_hints(cls)
        names = [name for name in hints if name not in Tables.__annotations__]
        cls.types = {name: (get_args(hints[name]) or [hints[name]])[0] for name in names}
        marked = get_type_hints(cls, include_extras=True)
        cls.on_request = frozenset(n for n in names if "on request" in get_args(marked[n]))
