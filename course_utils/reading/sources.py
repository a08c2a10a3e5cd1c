"""Where rows come from: a file, a Hub dataset or a list. Each gives records, split by split."""

import gc
import json
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

from course_utils._console import warn_once
from course_utils.errors import CourseError, did_you_mean, first_line
from course_utils.reading.columns import make_rows, question_key
from course_utils.reading.json_files import json_records, listed_records
from course_utils.reading.records import (
    ReadOptions,
    Records,
    Row,
    as_text,
    column_name,
    require_within_limits,
)
from course_utils.reading.tables import best_separator, delimited_records
from course_utils.reading.text_files import memory_advice, read_text, require_room
from course_utils.reading.workbooks import workbook_records

_JSON, _WORKBOOK = (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm")
SPLITS = ("train", "validation", "test")
SUFFIXES = (".csv", ".tsv", *_JSON, ".parquet", *_WORKBOOK, ".txt")

_MARKS = {"train": "train", "validation": "val|dev|eval", "test": "test|hold|held"}

_FILE_NAMES = {"train": "train(ing)?", "validation": "val(id(ation)?)?|dev", "test": "test(ing)?"}


def _as_typed(records: Records, schema: Any) -> Records:
    """Restore short floats as they were written, so that 0.1 is not 0.100000001490116."""
    import numpy as np

    kinds = {"float": np.float32, "halffloat": np.float16}
    short = {column_name(f.name): kinds[str(f.type)] for f in schema if str(f.type) in kinds}
    for place, record in records:
        for name, kind in short.items():
            if record.get(name) is not None:
                record[name] = float(str(kind(record[name])))
        yield place, record


def _parquet_records(path: Path) -> Records:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        facts = file.metadata
        size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
        require_within_limits(path, size=size, rows=facts.num_rows)
        table = file.read([n for n in file.schema_arrow.names if not n.startswith("__index")])
    return _as_typed(listed_records(table.to_pylist(), str(path)), table.schema)


def _text_records(path: Path, options: ReadOptions) -> Records:
    require_room(path, is_json=path.suffix.lower() in _JSON)
    text = read_text(path, options.encoding)
    if path.suffix.lower() in _JSON:
        return json_records(text, str(path))
    # Excel saves tab-separated tables as .txt.
    if path.suffix.lower() != ".txt" or best_separator(text, options)[1][0] == 2:
        return delimited_records(text, options, str(path))
    lines = enumerate(text.split("\n"), start=1)
    return ((f"line {number}", {"prompt": line}) for number, line in lines if line.strip())


def file_records(path: Path, options: ReadOptions) -> Records:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise CourseError(f"Cannot read {path}. Save it as one of {', '.join(SUFFIXES)}.")
    try:
        require_within_limits(path, size=path.stat().st_size)
        if suffix == ".parquet":
            return _parquet_records(path)
        return (
            workbook_records(path, options) if suffix in _WORKBOOK else _text_records(path, options)
        )
    except (CourseError, MemoryError):
        raise
    except Exception as error:  # pyarrow, zipfile and the XML parser each have their own kinds
        raise CourseError(
            f"Cannot read {path} ({first_line(error)}). Check that it is a whole {suffix} file "
            "with no password, or save it again as .csv."
        ) from error


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except CourseError:
        raise
    except Exception as error:  # the network, the Hub and `datasets` each have their own kinds
        raise CourseError(
            f"Cannot load the dataset {name} ({first_line(error)}). Check its name and your "
            "connection. It may need --subset, or `hf auth login`."
        ) from error


def open_dataset(name: str, subset: str | None) -> dict[str, Any]:
    """Return a dataset's splits.

    They are streamed, so one that is too large is refused before it is fetched.
    """
    from datasets import load_dataset

    with _fetching(name):
        return dict(load_dataset(name, subset, streaming=True))


def split_records(splits: dict[str, Any], split: str, name: str) -> Records:
    if known := (splits[split].info.splits or {}).get(split):
        require_within_limits(name, size=known.num_bytes or 0, rows=known.num_examples or 0)
    size = 0
    with _fetching(name):
        schema = splits[split].features.arrow_schema if splits[split].features else ()
        for place, record in _as_typed(listed_records(splits[split], name), schema):
            size += len(str(record))
            require_within_limits(name, size=size)
            yield place, record


def _marks(rows: list[Row]) -> list[str | None]:
    """The split that each row names, if any. An unknown name is not trained on."""

    def split_named(mark: str) -> str | None:
        plain = normalize("NFKC", mark)
        named = (split for split, start in _MARKS.items() if re.match(start, plain))
        return next(named, "other") if mark else None

    for column in ("split", "partition", "set"):
        marks = [(as_text(row.get(column)) or "").casefold() for row in rows]
        named = {mark: split_named(mark) for mark in set(marks)}
        if set(named.values()) & _MARKS.keys():
            return [named[mark] for mark in marks]
    return [None] * len(rows)


def marked_splits(rows: list[Row]) -> set[str]:
    """The splits that a column such as `split` names."""
    return set(filter(None, _marks(rows)))


def training_rows(rows: list[Row]) -> list[Row]:
    """The rows that are not marked as held out."""
    return [row for row, mark in zip(rows, _marks(rows), strict=True) if mark in (None, "train")]


def without_held_out(rows: list[Row]) -> list[Row]:
    """Return the rows of a whole file to train on, with a warning if any are held out."""
    if not (kept := training_rows(rows)):
        raise CourseError("Every row is marked as held out. Mark the rows to train on as 'train'.")
    if len(kept) < len(rows):
        warn_once(f"{len(rows) - len(kept)} row(s) are marked as held out, and are not trained on.")
    return kept


def _drawn_split(row: Row) -> str:
    """Draw a row's split, 80 : 10 : 10, by its question, so that a repeated one cannot leak."""
    tenth = zlib.crc32(question_key(row).encode(errors="replace")) % 10
    return {8: "validation", 9: "test"}.get(tenth, "train")


def require_split(source: str, split: str | None, known: Iterable[str] = SPLITS) -> None:
    if split not in (None, *known):
        raise CourseError(f"{source} has no split '{split}'. Choose {', '.join(known)}.")


def _hub_rows(name: str, split: str, options: ReadOptions) -> list[Row]:
    """Read one split of a Hub dataset.

    A split that the dataset lacks is carved out of its training rows, and left out of them.
    """
    splits = open_dataset(name, options.subset)
    require_split(name, split, dict.fromkeys([*splits, *(SPLITS if "train" in splits else ())]))
    source = split if split in splits else "train"
    rows = make_rows(
        split_records(splits, source, name), replace(options, is_users_file=True), name
    )
    return _carved(rows, split, splits.keys()) if source == "train" else rows


def _carved(rows: list[Row], split: str, own_splits: Collection[str]) -> list[Row]:
    """The part of the training rows that serves as this split."""
    carved = {"validation", "test"} - set(own_splits)
    # A row that is marked as held out stays out, even if the dataset has such a split of its own.
    kept = []
    for row, its_split in zip(rows, _marks(rows), strict=True):
        if not its_split:
            drawn = _drawn_split(row)
            its_split = drawn if drawn in carved else "train"
        if its_split == split:
            kept.append(row)
    return kept


def _split_files(folder: Path) -> dict[str, Path]:
    """The files such as train.csv and dev.csv, by split, if the folder has no other data."""
    data = [path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES]
    files = {
        split: path
        for split, name in _FILE_NAMES.items()
        for path in data
        if re.fullmatch(name, path.stem, re.IGNORECASE)
    }
    return files if len(files) == len(data) and "train" in files else {}


def _rows_of_split_files(files: dict[str, Path], split: str, options: ReadOptions) -> list[Row]:
    """Read one split from a folder that has a file for each.

    A split that has no file is carved out of the training rows, as for a Hub dataset.
    """
    require_split(str(files["train"].parent), split)
    rows = read_rows(files.get(split, files["train"]), None, options)
    return rows if split in files.keys() - {"train"} else _carved(rows, split, files.keys())


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector inside the block.

    It would walk the growing list of rows again and again, and find nothing to free.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def read_rows(
    source: Any, split: str | None, options: ReadOptions, known_names: Iterable[str] = ()
) -> list[Row]:
    """A split of a file, a Hub dataset or a list. With no split, all of a file or a list."""
    is_list = not isinstance(source, str | Path)
    name = "The list" if is_list else str(source)
    if is_list:
        rows = make_rows(listed_records(source, name), replace(options, is_users_file=True), name)
    elif (path := Path(name).expanduser()).is_file():
        with memory_advice(path):
            rows = make_rows(
                file_records(path, options), replace(options, is_users_file=True), name
            )
    elif path.is_dir() and (files := _split_files(path)):
        return _rows_of_split_files(files, split or "train", options)
    elif path.is_dir():
        return _hub_rows(str(path), split or "train", options)
    elif re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and path.suffix.lower() not in SUFFIXES:
        return _hub_rows(name, split or "train", options)
    else:
        raise CourseError(
            f"There is no file or dataset '{name}'.{did_you_mean(name, known_names)} Give the "
            f"path of a file, a Hub dataset as OWNER/NAME, or {', '.join(known_names)}."
        )
    require_split(name, split)
    if split is None:
        return rows
    marked = zip(rows, _marks(rows), strict=True)
    return [row for row, mark in marked if split == (mark or _drawn_split(row))]


def public_records(name: str, split: str, *hub_address: str) -> list[dict[str, Any]]:
    """A built-in task's dataset, from a copy under GRPO_COURSE_DATA or else from the Hub."""
    root = os.environ.get("GRPO_COURSE_DATA")
    if root and (local := Path(root) / name / f"{split}.jsonl").is_file():
        with local.open(encoding="utf-8") as lines:
            return [json.loads(line) for line in lines if line.strip()]

    from datasets import load_dataset

    try:
        return load_dataset(*hub_address, split=split).to_list()
    except Exception as error:  # the network, the Hub and `datasets` each have their own kinds
        raise CourseError(
            f"Cannot download {hub_address[0]} ({first_line(error)}). Check your connection, "
            f"or set GRPO_COURSE_DATA to a folder that holds {name}/{split}.jsonl."
        ) from error
