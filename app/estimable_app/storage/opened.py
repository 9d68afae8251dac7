"""A file whose cells have been read, and whose columns are yet to be coded."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from tempfile import TemporaryFile
from typing import IO, TypeVar

import numpy as np

from estimable.core.arrays import Floats, Ints
from estimable.core.columns import Column, NumberColumn, TextColumn, Vocabulary
from estimable.core.dataset import Dataset
from estimable.core.errors import Refusal
from estimable_app.reading.coding import Coder, NotNumbers
from estimable_app.reading.file import File
from estimable_app.reading.formats import read_file
from estimable_app.reading.options import ReadOptions
from estimable_app.reading.spelling import Spelling
from estimable_app.reading.spool import Spool
from estimable_app.settings import Settings
from estimable_app.storage.layout import Contents, SheetColumns

_CELLS_IN_MEMORY = 4_000_000
_T = TypeVar("_T")


@dataclass(frozen=True)
class OpenedFile:
    spool: Spool
    spelling: Spelling
    contents: Contents

    def code(
        self,
        place: int,
        of_numbers: Callable[[Iterator[Floats]], _T],
        of_codes: Callable[[Iterator[Ints], Vocabulary, bool], _T],
    ) -> _T:
        """A column's chunks go to the first; or, once a text turns up, anew to the second."""
        if place in self.spool.faults:
            raise self.spool.faults[place]
        coder = Coder(self.spool, place, self.spelling)
        try:
            return of_numbers(coder.numbers())
        except NotNumbers:
            texts: list[str] = []
            vocabulary = Vocabulary(texts, coder.value_labels)
            return of_codes(coder.codes(texts), vocabulary, coder.is_categorical)

    def in_memory(self) -> Dataset | None:
        """It codes only the columns that are used. None for a table that is too large to hold."""
        names, rows = self.spool.names, self.spool.rows
        if rows * len(names) > _CELLS_IN_MEMORY or not self.spool.is_held:
            return None
        places, outcome = {name: place for place, name in enumerate(names)}, cache(self._outcome)

        def load(name: str) -> Column:
            if isinstance(found := outcome(places[name]), Refusal):
                raise Refusal(*found.args)
            return found

        return Dataset(SheetColumns(names, load, self.contents), rows)

    def _outcome(self, place: int) -> Column | Refusal:
        try:
            return self.code(place, _number_column, _text_column)
        except Refusal as refusal:
            return refusal.with_traceback(None)


def _number_column(chunks: Iterator[Floats]) -> Column:
    return NumberColumn(np.concatenate(list(chunks)))


def _text_column(chunks: Iterator[Ints], vocabulary: Vocabulary, declared: bool) -> Column:
    return TextColumn(np.concatenate(list(chunks)), vocabulary, declared, from_file=True)


@contextmanager
def open_file(
    file: File, options: ReadOptions, settings: Settings, unpacked_limit: str
) -> Iterator[OpenedFile]:
    with ExitStack() as afterwards:

        def overflow() -> IO[bytes]:
            return afterwards.enter_context(TemporaryFile(dir=file.folder()))

        spool = Spool(overflow, settings, unpacked_limit)
        form, used = read_file(file, options, spool)
        check_filled(spool.rows, len(spool.names))
        spelling = Spelling(spool, used)
        contents = Contents(
            rows=spool.rows,
            n_columns=len(spool.names),
            format=form,
            sheets=spool.sheets,
            ignored_rows=spool.ignored_rows,
            read=used.but(decimal=spelling.usual),
            read_requested=options,
        )
        yield OpenedFile(spool, spelling, contents)


def check_filled(rows: int, columns: int) -> None:
    if not rows or not columns:
        raise Refusal("insufficient_data", "The table has no rows of data. Send at least one.")
