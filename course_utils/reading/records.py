"""What the readers share: their options, their limits, and the shape of what they yield."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from course_utils.errors import CourseError

MOST_BYTES = 500_000_000
MOST_ROWS = 5_000_000
_NO_BREAK_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ")

Row = dict[str, Any]  # a chat `prompt`, and any other columns
# Where a record is ("line 3"), and its values by column.
Records = Iterator[tuple[str, dict[str, Any]]]


@dataclass(frozen=True)
class ReadOptions:
    prompt_column: str | None = None
    answer_column: str | None = None  # "" when the data has no answers
    subset: str | None = None  # a workbook's sheet, or a Hub dataset's configuration
    encoding: str | None = None
    exact_text: bool = False  # leaves no-break spaces and separate accents as they are
    needs_answer: bool = False
    template: str | None = None  # makes the prompt from the columns
    keep_names: bool = False  # the prompt's and the answer's columns also stay under their own
    is_users_file: bool = False  # so a column that goes unused is worth a warning


def require_within_limits(source: object, *, size: int = 0, rows: int = 0) -> None:
    if size > MOST_BYTES or rows > MOST_ROWS:
        raise CourseError(
            f"{source} is too large: the limit is {MOST_BYTES // 10**6} MB, unpacked, and "
            f"{MOST_ROWS:,} rows. A run uses a few thousand prompts, so take a sample."
        )


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """A heading as a reward function can name it: "Final Answer " is final_answer."""
    return re.sub(r"\W+", "_", heading.casefold()).strip("_")


class Columns(dict[str, Any]):
    """A row that also answers to a heading as it was typed: row["Test Cases"] is test_cases."""

    def __missing__(self, heading: str) -> Any:
        if (name := column_name(str(heading))) in self:
            return self[name]
        raise KeyError(heading)


def column_names(headings: Iterable[Any], source: object, place: str) -> list[str]:
    names = [column_name(str(heading)) for heading in headings]
    if len(set(names)) < len(names):
        for name in filter(None, names):
            if names.count(name) > 1:
                raise CourseError(f"{source}, {place}, has two '{name}' columns. Rename one.")
    return names


def named(record: dict[Any, Any], source: object, place: str) -> tuple[str, dict[str, Any]]:
    names = column_names(record, source, place)
    return place, {name: value for name, value in zip(names, record.values(), strict=True) if name}


def as_text(value: Any) -> str | None:
    """A cell as the text that was typed into it. None for what is not text, such as a list."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, float):
        return getattr(value, "written", f"{value:.15g}")
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    if isinstance(value, date | time):
        return value.isoformat()
    return None if isinstance(value, list | tuple | dict | bytes) else str(value)


def tidied(value: Any) -> Any:
    """Make text that looks the same be the same, since a tokenizer would tell the two apart."""
    if isinstance(value, str):
        return value if value.isascii() else normalize("NFC", value).translate(_NO_BREAK_SPACES)
    if isinstance(value, list):
        return [tidied(each) for each in value]
    return {key: tidied(each) for key, each in value.items()} if isinstance(value, dict) else value


def first_answer(row: Row) -> str:
    """The row's gold answer, or the first of several that it accepts."""
    answer = row.get("answer")
    return as_text(answer[0] if isinstance(answer, list) and answer else answer) or ""
