"""The last lines of a text file. Arrow would drop blank ones unseen, and take notes for data."""

from itertools import islice, repeat

from estimable.core.errors import Refusal
from estimable_app.reading.cells import BLANKS
from estimable_app.reading.delimited_arrow import NotClean
from estimable_app.reading.delimited_rows import lines_of, rows_of
from estimable_app.reading.file import File
from estimable_app.reading.footers import MOST_NOTES, SAMPLED_ROWS, Footer, is_note
from estimable_app.reading.grid import AfterBlank, Header, Row, filled_rows
from estimable_app.reading.options import ReadOptions

_END_BYTES = 2**16


class Ending:
    def __init__(self, file: File, delimiter: str) -> None:
        self._file, self._delimiter, self._lines = file, delimiter, _last_lines(file, delimiter)
        rows = self._rows_near_a_gap()
        end = _start_of_notes(rows)
        self._data, self._notes = rows[:end], rows[end:]

    @property
    def table_bytes(self) -> int:
        """The file's size without the notes."""
        notes = self._lines[self._notes[0][0] - 1 :] if self._notes else []
        return self._file.size - len("".join(notes).encode())

    def footer(self, options: ReadOptions, header: Header, n_rows: int) -> Footer:
        """As it would be, had Python read the table's `n_rows` too."""
        footer = Footer(options)
        if self._notes:
            if n_rows < SAMPLED_ROWS or not self._data:
                raise NotClean
            with self._file.text() as text:
                rows = filled_rows(rows_of(lines_of(text), self._delimiter))
                top = list(islice((row for row in rows if row[0] > header.row), SAMPLED_ROWS))
                text.seek(0)
                above = sum(1 for _ in text) - len(self._lines)
            notes = [AfterBlank((above + number, cells)) for number, cells in self._notes]
            if len(list(footer.without_notes([*top, *notes]))) > len(top):
                raise NotClean
        data = self._data[-n_rows:]
        footer.mark_gaps(data, n_rows - len(data))
        return footer

    def _rows_near_a_gap(self) -> list[Row]:
        """Empty if no line is blank, as then the footer has nothing to learn."""
        if all(map(str.strip, self._lines, repeat(_filling(self._delimiter)))):
            return []
        try:
            return list(filled_rows(rows_of(self._lines, self._delimiter)))
        except Refusal:
            raise NotClean from None


def _filling(delimiter: str) -> str:
    """All that a blank line may hold."""
    return f'{BLANKS}{delimiter}"'


def _last_lines(file: File, delimiter: str) -> list[str]:
    """The blank ones at the very end, and enough before them to hold any notes."""
    with file.open() as content:
        content.seek(max(file.size - _END_BYTES, 0))
        lines = content.read().splitlines(keepends=True)[1:]
    end = len(lines)
    while end and not lines[end - 1].decode().strip(_filling(delimiter)):
        end -= 1
    if end < 2 * MOST_NOTES < len(lines) and file.size > _END_BYTES:
        raise NotClean
    lines = lines[max(end - 2 * MOST_NOTES, 0) :]
    quotes = b"".join(lines).count(b'"')
    while quotes % 2:  # they start within a cell
        quotes -= lines.pop(0).count(b'"')
    return list(map(bytes.decode, lines))


def _start_of_notes(rows: list[Row]) -> int:
    start = len(rows)
    for place in reversed(range(len(rows))):
        if not is_note(rows[place][1]):
            break
        if isinstance(rows[place], AfterBlank):
            start = place
    return start
