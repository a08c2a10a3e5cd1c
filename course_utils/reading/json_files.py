"""JSON and JSON Lines: objects, or bare prompts, in a list or one after another."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Self

from course_utils.errors import CourseError
from course_utils.reading.names import wanted_names
from course_utils.reading.records import ReadOptions, Records, column_name, named
from course_utils.reading.shapes import as_chat

_GAP = re.compile(r"[\s,]*")
_EXAMPLE = '{"question": "What is 2 + 3?", "answer": "5"}'


class _WrittenFloat(float):
    """A float that remembers its digits, so that an answer of 0.50 or 1e3 stays as written."""

    written: str

    def __new__(cls, written: str) -> Self:
        number = super().__new__(cls, written)
        number.written = written
        return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise ValueError("a key appears twice")
    return record


def _without_liberties(text: str) -> str:
    """JSON as people type it, less its comments and trailing commas. Every line keeps its place."""
    for liberty in (r"(?://|#).*|/\*[^*]*\*+(?:[^*/][^*]*\*+)*/", r",(?=\s*[]}])"):
        text = re.sub(
            rf'("(?:[^"\\\n]|\\.)*+"?)|{liberty}',
            lambda found: found[1] or "\n" * found[0].count("\n"),
            text,
        )
    return text


def _values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts."""
    decoder = json.JSONDecoder(parse_float=_WrittenFloat, object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            is_document = not start and text.startswith(("[", "{\n"))
            place = getattr(error, "lineno", line) if is_document else line
            raise CourseError(
                f"{source}, line {place}, is not valid JSON ({getattr(error, 'msg', error)}). "
                f"Write rows like {_EXAMPLE}."
            ) from None
        yield line, value


def _rows_of(document: Any, source: str) -> list[Any]:
    """The rows of a list, of {"data": [...]}, or of {"question": [...], "answer": [...]}."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    prompts = wanted_names(ReadOptions())[0]
    for name, value in document.items():
        is_chat = isinstance(value, list) and as_chat(value) and isinstance(value[0], dict)
        if column_name(name) in prompts and (isinstance(value, str) or is_chat):
            return [document]  # one row, whatever lists it holds
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    tables = [n for n, v in lists.items() if isinstance(v[0], dict) and "role" not in v[0]]
    if len(tables) > 1:
        raise CourseError(f"{source} holds several lists: {', '.join(tables)}. Save one alone.")
    if tables:
        return lists[tables[0]]
    # pandas writes each column as {"0": ..., "1": ...}.
    columns = [list(v.values()) if isinstance(v, dict) else v for v in document.values()]
    if all(isinstance(c, list) and c and not isinstance(c[0], dict) for c in columns):
        if len({len(column) for column in columns}) > 1:
            raise CourseError(f"The columns of {source} differ in length. Give each row every one.")
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return [document]


def _record(item: Any, source: str, place: str) -> tuple[str, dict[str, Any]]:
    """An object, a prompt, or a list of chat messages, as a record."""
    if isinstance(item, dict):
        return named(item, source, place)
    if isinstance(item, str) or (isinstance(item, list) and item and isinstance(item[0], dict)):
        return place, {"prompt": item}
    raise CourseError(f"{source}, {place}, is not an object or a prompt. Write it like {_EXAMPLE}.")


def listed_records(items: Iterable[Any], source: str) -> Records:
    for number, item in enumerate(items, start=1):
        values = item.values() if isinstance(item, dict) else [item]
        if any(value not in (None, "") for value in values):
            yield _record(item, source, f"row {number}")


def json_records(text: str, source: str) -> Records:
    try:
        values = list(_values(text, source))
    except CourseError:
        values = list(_values(_without_liberties(text), source))
    if len(values) == 1:
        return listed_records(_rows_of(values[0][1], source), source)
    return (_record(value, source, f"line {line}") for line, value in values)
