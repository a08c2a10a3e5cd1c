"""Writing files and folders that are whole or absent, whenever the process dies."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError, DiskFull


def cache_folder() -> Path:
    default = Path.home() / ".cache" / "grpo-course"
    return Path(os.environ.get("GRPO_COURSE_CACHE") or default).absolute()


def digest(content: Any) -> str:
    """A short name that changes whenever the content does."""
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def is_disk_full(error: BaseException) -> bool:
    """Whether a write failed for lack of space. Each library reports that in its own way."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    signs = ("No space left", "quota exceeded", "File too large", "inline_container", "iostream")
    return any(sign in str(error) for sign in signs)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_disk_full(error):
            raise
        raise DiskFull(
            f"Cannot write {path}: the disk seems to be full. Free some space."
        ) from error


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_text(path: Path, text: str) -> None:
    with whole_file(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def _as_lines(records: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_json_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    write_text(path, _as_lines(records))


def append_json_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    """Append in one write. `read_json_lines` drops a last line that a crash cut short."""
    with _writing(path), path.open("ab") as file:
        file.write(_as_lines(records).encode())


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    if not path.exists():
        return []
    whole_lines = path.read_text(encoding="utf-8").split("\n")[:-1]
    return [json.loads(line) for line in whole_lines]


def is_occupied(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))


def require_writable(folder: Path, called: str = "--output-dir") -> None:
    """Fail now, not after the work whose result should go there."""
    existing = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not existing.is_dir():
        raise CourseError(f"{existing} is a file, not a folder. Choose another {called}.")
    if not os.access(existing, os.W_OK):
        raise CourseError(f"Cannot write in {existing}. Choose another {called}.")


def require_free(
    path: Path,
    *,
    overwrite: bool = False,
    holds: str | None = None,
    called: str = "--output-dir",
    is_file: bool = False,
) -> None:
    """Refuse a place to write that cannot be written, or in which something would be lost.

    `holds` names what is there, such as "a model", if it is of the kind that may be replaced.
    """
    require_writable(path.absolute().parent if is_file else path, called)
    if not (path.exists() if is_file else is_occupied(path)):
        return
    if holds is None:
        raise CourseError(f"{path} already holds other files. Choose another {called}.")
    if not overwrite:
        state = "exists" if is_file else f"holds {holds}"
        raise CourseError(
            f"{path} already {state}. Choose another {called}, or add --overwrite to replace it."
        )


def require_free_file(path: Path, *, overwrite: bool, called: str = "--output") -> None:
    holds = "a file" if path.is_file() else None
    require_free(path, overwrite=overwrite, holds=holds, called=called, is_file=True)


def read_versioned(path: Path, newest: int, keys: Iterable[str], writer: str) -> dict[str, Any]:
    """Read a JSON record that has a `format_version` and these keys. `writer` is its command."""
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        is_newer, is_whole = record["format_version"] > newest, record.keys() >= set(keys)
    except (OSError, ValueError, KeyError, TypeError):
        is_newer = is_whole = False
    if is_newer:
        raise CourseError(f"{path} was written by a newer release of the course. Upgrade to it.")
    if not is_whole:
        raise CourseError(
            f"{path} is missing or damaged. Give a folder that `grpo-course {writer}` wrote."
        )
    return record


def unused_path(path: Path) -> Path:
    """`path`, or the first of `path-2`, `path-3`, ... that does not exist."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.stem}-{number}{path.suffix}")
    return candidate


@contextmanager
def whole_folder(folder: Path, *, replace: bool = False) -> Iterator[Path]:
    """Yield a draft folder, and move it to `folder` only if the block finishes."""
    folder = folder.resolve()
    draft, replaced = _beside(folder), _beside(folder)
    try:
        with _writing(folder):
            draft.mkdir(parents=True)
            yield draft
        if folder.exists() and replace:
            folder.rename(replaced)
        elif folder.exists():
            folder.rmdir()  # refuses a folder with anything in it
        draft.rename(folder)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a draft's path, and move that file to `path` only if the block finishes."""
    draft = _beside(path)
    try:
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
