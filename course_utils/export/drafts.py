"""Clearing away the drafts of an export that was killed before it could do so itself."""

import glob
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from course_utils._files import cache_folder, digest
from course_utils.errors import CourseError


def _remove_drafts(path: Path) -> None:
    for draft in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


@contextmanager
def exporting_to(path: Path) -> Iterator[None]:
    """Keep other exports away from `path`, and remove the drafts that earlier ones left there."""
    path = path.resolve()
    # The system frees a lock when its holder dies, so the drafts found under it are nobody's.
    lock = FileLock(cache_folder() / "exports" / f"{digest(path)}.lock", blocking=False)
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # the cache may be read-only
            try:
                held.enter_context(lock)
            except Timeout:
                raise CourseError(
                    f"Another export is writing {path}. Wait for it, or choose another place."
                ) from None
        _remove_drafts(path)
        yield
