"""From a text file's bytes to its text, unless it is too large for the memory."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from course_utils._console import warn
from course_utils.errors import CourseError
from course_utils.reading import records

_CODE_FENCE = re.compile(r"```\w*(\n.*\n)```\s*", re.DOTALL)

_SMALL = 1000  # bytes
# On the safe side of what benchmarks/reading_limits.py measures.
_BYTES_A_BYTE, _BYTES_A_ROW = 4, 1400


def read_text(path: Path, encoding: str | None) -> str:
    import chardet

    content = path.read_bytes()
    name = (
        encoding
        or chardet.detect(content, max_bytes=len(content) + 1, prefer_superset=True)["encoding"]
    )
    try:
        text = content.decode(name) if name else "\0"
    except LookupError:
        raise CourseError(f"There is no encoding '{name}'. Try utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise CourseError(
            f"{path}, line {line}, is not {name} text. "
            "Save the file as UTF-8, or name its encoding with --encoding."
        ) from None
    if "\0" in text:
        raise CourseError(f"{path} is not a text file. Check that its ending says what it is.")
    if not (encoding or text.isascii() or str(name).lower().startswith("utf")):
        shown = next(line for line in text.splitlines() if not line.isascii())[:80]
        warn(
            f"{path} is not UTF-8, so it was read as {name}. If it should not say {shown!r}, use "
            "--encoding."
        )
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    fenced = _CODE_FENCE.fullmatch(text)  # as when rows are pasted from a chat
    return fenced[1] if fenced else text


def _count_rows(path: Path, is_json: bool) -> int:
    """Count a file's rows quickly, and never too high by more than the header."""
    with path.open("rb") as file:
        start = file.read(_SMALL).removeprefix(b"\xef\xbb\xbf")
        # In JSON, each row repeats the first one's first key.
        key = re.search(rb'\[\s*\{\s*("[^"]+"\s*:)', start) if is_json else None
        is_list = is_json and not re.match(rb"\s*\{[^\n]*\}\s*\n", start)
        mark = key[1] if key and is_list else b'",' if re.match(rb'\s*\[\s*"', start) else b"\n"
        file.seek(0)
        count, has_quotes = 0, False
        for block in iter(lambda: file.read(2**22), b""):
            in_block = block.count(mark)
            if not in_block and mark == b"\n":
                in_block = block.count(b"\r")
            count += in_block
            has_quotes |= b'"' in block or b"\n\n" in block or b"\n\r\n" in block
    if is_list and mark == b"\n":
        return 0
    if count <= records.MOST_ROWS or is_list or not has_quotes:
        return count - 1
    with path.open(encoding="latin-1", newline="") as text:  # a cell may hold line breaks
        csv.field_size_limit(max(csv.field_size_limit(), records.MOST_BYTES))
        is_csv = path.suffix.lower() in (".csv", ".tsv")
        rows = csv.reader(text) if is_csv else map(str.strip, text)
        return sum(1 for _ in islice(filter(None, rows), records.MOST_ROWS + 2)) - 1


def _needs(path: Path, rows: int) -> int:
    return _BYTES_A_BYTE * path.stat().st_size + _BYTES_A_ROW * rows


def _too_little_memory(path: Path, needed: int) -> CourseError:
    return CourseError(
        f"Reading {path} needs about {needed / 1e9:.1f} GB of memory, and less is free. "
        "A run uses a few thousand prompts, so take a sample."
    )


def require_room(path: Path, *, is_json: bool) -> None:
    import psutil

    rows = _count_rows(path, is_json)
    records.require_within_limits(path, rows=rows)
    if (needed := _needs(path, rows)) > psutil.virtual_memory().available:
        raise _too_little_memory(path, needed)


@contextmanager
def memory_advice(path: Path) -> Iterator[None]:
    """Turn a MemoryError inside the block into advice.

    A limit set on the process shows only when it is reached.
    """
    try:
        yield
    except MemoryError as error:
        error.__traceback__ = None  # which holds on to all that was read
        if path.suffix.lower() in (".parquet", ".xlsx", ".xlsm"):  # packed about five to one
            raise _too_little_memory(path, 5 * _needs(path, path.stat().st_size // 500)) from None
        rows = _count_rows(path, "json" in path.suffix.lower())
        raise _too_little_memory(path, _needs(path, rows)) from None
