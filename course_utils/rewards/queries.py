"""Running a model's SQL against an SQLite database, which it can neither change nor overwork."""

import pickle
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from course_utils.errors import CourseError, require_positive
from course_utils.reading.records import Row
from course_utils.rewards.completions import code_blocks
from course_utils.rewards.worker import Worker

Rows = list[tuple[Any, ...]]

_COMMENT = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_QUOTED = re.compile(rf"""(?s)'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|(?P<comment>{_COMMENT})""")
_OPENS_QUERY = re.compile(
    rf"(?is)(?:\s|{_COMMENT})*+(?:select\b|values\s*\(|with\s[^\n]{{0,200}}?\bas\s*(?:\(|materi))"
)
_QUERY_IN_PROSE = re.compile(r"(?m)(?:^|(?<=[:>])) *(?=(?:SELECT|WITH|select)\s)")
_PROSE_AFTER = re.compile(
    r"(?:;\s+|\n *\n\s*)(?:(?:This|That|The|It|Here|Note|Explanation|Result|Output)\b|\*\*)|</\w+>"
)
_LIMIT = re.compile(r"(?i)limit\s+(?:(\d+)\s*,\s*\d+|\d+(?:\s+offset\s+(\d+))?)")

_worker = Worker("query_worker.py", "Checking SQL needs a Python that has its sqlite3 module.")


class _Result(NamedTuple):
    rows: Rows
    width: int
    read: set[tuple[str, str]]  # tables and columns, in lower case


def _run(database: str | Path, query: str, seconds: float) -> _Result:
    require_positive(seconds=seconds)
    if not (path := Path(database).expanduser().absolute()).is_file():
        raise CourseError(f"There is no database at {path}. Give the path of an SQLite file.")
    if not (reply := _worker.ask(str(path), query, seconds)):
        raise sqlite3.OperationalError("interrupted")
    outcome = pickle.loads(bytes.fromhex(reply))
    if isinstance(outcome, sqlite3.Error):
        raise outcome
    return _Result(*outcome)


def run_query(database: str | Path, query: str, seconds: float = 2.0) -> Rows:
    """The rows of one SELECT. Anything else, or too much work, raises an `sqlite3.Error`."""
    return _run(database, query, seconds).rows


def query_in(text: str) -> str:
    """The query that a reply gives: its last fenced one, or else one in backticks or bare."""
    if fenced := [code for _, code in code_blocks(text) if _OPENS_QUERY.match(code)]:
        return fenced[-1]
    if not _OPENS_QUERY.match(text):
        inline = [code for code in re.findall(r"`([^`]+)`", text) if _OPENS_QUERY.match(code)]
        if inline:
            return max(reversed(inline), key=len)  # shorter ones are its parts, being explained
        if start := _QUERY_IN_PROSE.search(text):
            text = text[start.end() :]
    end = _PROSE_AFTER.search(_masked(text))
    return text[: end.start() if end else None].strip()


def _masked(query: str) -> str:
    """The query at its own length, with its comments and all that it quotes blotted out."""
    return _QUOTED.sub(lambda part: (" " if part["comment"] else "_") * len(part[0]), query)


def _outermost(query: str) -> str:
    """Mask a query and all that is in its brackets, so that subqueries and windows go too."""
    outer, count = _masked(query), 1
    while count:
        outer, count = re.subn(r"\([^()]*\)", lambda part: "_" * len(part[0]), outer)
    return outer.rstrip("; \t\r\n")


def _rounded(rows: Rows) -> Rows:
    """Round each decimal to 12 digits, since a sum depends a little on the order of its terms."""
    return [tuple(float(f"{v:.12g}") if isinstance(v, float) else v for v in row) for row in rows]


def _ties(rising: Rows, falling: Rows) -> Iterator[Rows]:
    """The runs of tied rows, from one result with its ties broken in two opposite ways."""
    start, unmatched = 0, Counter[tuple[Any, ...]]()
    for end, pair in enumerate(zip(rising, falling, strict=False), start=1):
        for row, change in zip(pair, (1, -1), strict=True):
            unmatched[row] += change
            if not unmatched[row]:
                del unmatched[row]
        if not unmatched:
            yield rising[start:end]
            start = end


def _differs_only_in_ties(given: _Result, reference: str, run: Callable[[str], _Result]) -> bool:
    """Whether the reference's ORDER BY and LIMIT allow these rows, in this order."""
    outer, place = _outermost(reference), 0
    end = len(outer)
    if limit := re.search(r"(?i)\blimit\b", outer):
        end = limit.start()
        if not (plain := _LIMIT.fullmatch(outer, end)):
            return False
        place = -int(plain[1] or plain[2] or 0)

    def sorted_further(way: str) -> Rows:
        keys = "".join(f", {n + 1} COLLATE BINARY {way}" for n in range(given.width))
        return _rounded(run(f"{reference[:end]}\n{keys}").rows)

    rows, matched = _rounded(given.rows), 0
    for tied in _ties(sorted_further("ASC"), sorted_further("DESC")):
        part = rows[max(place, 0) : max(place + len(tied), 0)]
        if not Counter(part) <= Counter(tied):
            return False
        place, matched = place + len(tied), matched + len(part)
    return matched == len(rows)


def _consults_the_data(given: _Result, wanted: _Result, reference: str) -> bool:
    """Whether the reply reads enough of what the reference does for its rows to be evidence."""
    tables = {table for table, _ in wanted.read}
    if tables and tables.isdisjoint(table for table, _ in given.read):
        return False
    source = re.search(r"(?i)\bfrom\b", _outermost(reference))
    conditions = reference[source.end() if source else 0 :].casefold()
    needed = {
        (table, column)
        for table, column in wanted.read
        if column and re.search(rf"(?<!\w){re.escape(column)}(?!\w)", conditions)
    }
    # No rows, NULL and 0 are also what any query gives when it finds nothing.
    if len(wanted.rows) <= 1 and not any(value for row in wanted.rows for value in row):
        return needed <= given.read
    return not needed or any(column for _, column in given.read)


def make_sql_check(
    database: str | Path, column: str = "sql", seconds: float = 2.0
) -> Callable[[str, Row], bool]:
    """A task's `check`: the reply's query gives the same rows as the query in the row's `column`.

    Their order counts only as far as that query's ORDER BY fixes it. Names of columns never count.
    """

    def run(query: str) -> _Result:
        return _run(database, query, seconds)

    def same_rows(text: str, row: Row) -> bool:
        reference = row[column]
        if not isinstance(reference, str):
            raise CourseError(f"The column '{column}' must hold a query, not {reference!r:.40}.")
        try:
            wanted = run(reference)
        except sqlite3.Error as error:
            raise CourseError(f"The data's own query fails ({error}): {reference}") from error
        try:
            given = run(query_in(text))
            if (len(given.rows), given.width) != (len(wanted.rows), wanted.width):
                return False
            if not _consults_the_data(given, wanted, reference):
                return False
            ours, theirs = _rounded(given.rows), _rounded(wanted.rows)
            if re.search(r"(?i)\border\s+by\b", _outermost(reference)):
                return ours == theirs or _differs_only_in_ties(given, reference, run)
            return Counter(ours) == Counter(theirs)
        except sqlite3.Error:
            return False

    return same_rows
