"""Tables, whose header may not come first, and CSV files.

Every cell is the text that its owner sees, so 007 and NA arrive as they were written.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from course_utils.errors import CourseError
from course_utils.reading.answers import require_unsplit_thousands, with_decimal_points
from course_utils.reading.names import wanted_names
from course_utils.reading.records import (
    MOST_BYTES,
    ReadOptions,
    Records,
    column_name,
    column_names,
)

Grid = Iterable[tuple[str, Sequence[Any]]]  # a place, and its cells

_FOOTER = re.compile(r"(?:(?:grand |sub)?totals?|sum|average):?", re.IGNORECASE)
_HEADER_WITHIN = 30  # rows that are not blank

_SEPARATORS = ",\t;|"
_SEP_LINE = re.compile(r'\A"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _filled(grid: Grid) -> Iterator[tuple[str, Sequence[Any]]]:
    return ((place, cells) for place, cells in grid if not all(map(_is_blank, cells)))


def _likeness(cells: Sequence[Any], options: ReadOptions) -> tuple[int, bool]:
    """How much a row looks like the header: the usual names in it, and whether it has columns."""
    names = {column_name(str(cell)[:100]) for cell in cells if not _is_blank(cell)}
    matches = sum(bool(names & wanted) for wanted in wanted_names(options))
    return matches, len(names) > 1


def _width(cells: Sequence[Any]) -> int:
    return sum(not _is_blank(cell) for cell in cells)


def _is_amid_the_table(top: Sequence[tuple[str, Sequence[Any]]], index: int) -> bool:
    """Whether the row at `index` lies among the data, and so is not the header.

    A header follows a narrower title, or a gap. Elsewhere a cell such as "problem" is data.
    """
    if not index:
        return False
    (above, cells_above), (place, cells) = top[index - 1 : index + 1]
    is_apart = int(place.split()[-1]) - int(above.split()[-1]) > 1
    is_lone_title = index == 1 and _width(cells_above) == 1
    return not (is_apart or is_lone_title) and _width(cells_above) >= _width(cells)


def header_likeness(grid: Grid, options: ReadOptions) -> tuple[int, bool]:
    top = islice(_filled(grid), _HEADER_WITHIN)
    return max((_likeness(cells, options) for _, cells in top), default=(0, False))


def grid_records(grid: Grid, options: ReadOptions, source: str, advice: str) -> Records:
    """Find a grid's header, and yield a record for each row below it.

    `advice` is what to do about a row with more cells than the header.
    """
    rows = _filled(grid)
    if not (top := list(islice(rows, _HEADER_WITHIN))):
        return
    likeness = [_likeness(cells, options) for _, cells in top]
    start = likeness.index(max(likeness))
    if likeness[start][0] < 2 and _is_amid_the_table(top, start):
        start = next(
            n for n, (_, cells) in enumerate(top) if _width(cells) >= _width(top[start][1])
        )
    place, headings = top[start]
    names = column_names(("" if cell is None else cell for cell in headings), source, place)
    width = max((column + 1 for column, name in enumerate(names) if name), default=0)
    cells = headings
    for place, cells in chain(top[start + 1 :], rows):
        if list(cells) == list(headings):  # as where two files were joined
            continue
        if not all(map(_is_blank, cells[width:])):
            raise CourseError(f"{source}, {place}, has more cells than the header. {advice}")
        padded = chain(cells, [""] * width)
        yield place, {name: cell for name, cell in zip(names, padded, strict=False) if name}
    if width > 1 and _FOOTER.fullmatch(str(next(c for c in cells if not _is_blank(c))).strip()):
        raise CourseError(f"{source}, {place}, is a total and not a question. Remove that row.")


def _grid(text: str, separator: str, source: str, *, strict: bool, quoted: bool = True) -> Grid:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
    dialect: dict[str, Any] = {"quoting": csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE}
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))  # StringIO takes 4 bytes a letter
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, **dialect)
    line = 1
    try:
        for cells in reader:
            yield f"line {line}", [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise CourseError(
            f"{source}, line {line}, is not valid CSV ({error}). Check its quotes."
        ) from None


def best_separator(text: str, options: ReadOptions) -> tuple[str, tuple[int, bool]]:
    """The separator under which some early line looks most like a header, and how much."""
    likeness = {
        separator: header_likeness(_grid(text[:100_000], separator, "", strict=False), options)
        for separator in _SEPARATORS
    }
    return max(likeness.items(), key=lambda item: item[1])


def delimited_records(text: str, options: ReadOptions, source: str) -> Records:
    declared = _SEP_LINE.match(text)
    text = text[declared.end() :] if declared else text  # its line break stays, and line numbers
    separator = declared[1] if declared else best_separator(text, options)[0]
    advice = f"Put quotes around text that contains {separator!r}, or give the column a name."
    quoted = True
    try:
        if separator == "\t":
            deque(_grid(text, separator, source, strict=True), maxlen=0)
    except CourseError:
        quoted = False  # as many TSVs are
    grid = _grid(text, separator, source, strict=True, quoted=quoted)
    records = list(grid_records(grid, options, source, advice))
    if separator == ",":
        require_unsplit_thousands(records, options, source)
    return with_decimal_points(records, options, source, is_european=separator == ";")
