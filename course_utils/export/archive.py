"""`pack`: zip a model, or copy it somewhere safe."""

import errno
import os
import zipfile
from pathlib import Path

from course_utils._files import (
    require_free,
    require_free_file,
    whole_file,
    whole_folder,
)
from course_utils.errors import CourseError, DiskFull
from course_utils.export.contents import (
    Contents,
    model_contents,
    require_no_token,
    size_of,
    write_files,
)
from course_utils.export.drafts import exporting_to
from course_utils.export.record import EXPORT
from course_utils.runs.folder import RECORD, TRAINED_WITH

_COLAB_DRIVE = Path("/content/drive")


def _require_mounted(destination: Path) -> None:
    """Refuse a place in Google Drive while that is not mounted.

    The copy would land on Colab's own disk, look saved, and vanish with it.
    """
    if destination.resolve().is_relative_to(_COLAB_DRIVE) and not _COLAB_DRIVE.is_mount():
        raise CourseError(
            "Google Drive is not mounted. First run: from google.colab import drive; "
            f"drive.mount('{_COLAB_DRIVE}')"
        )


def _require_free(destination: Path, source: Path, *, as_zip: bool, overwrite: bool) -> None:
    here, there = source.resolve(), destination.resolve()
    if there.is_relative_to(here) or here.is_relative_to(there):
        raise CourseError(f"{destination} overlaps the model's own folder. Choose another place.")
    if as_zip:
        require_free_file(destination, overwrite=overwrite, called="place")
        return
    is_our_model = any((destination / name).exists() for name in (EXPORT, TRAINED_WITH))
    holds = "a model" if is_our_model and not (destination / RECORD).exists() else None
    require_free(destination, overwrite=overwrite, holds=holds, called="place")


def _zip(contents: Contents, path: Path) -> None:
    # Not compressed: weights barely shrink, and trying takes minutes.
    with whole_file(path) as draft, zipfile.ZipFile(draft, "w", strict_timestamps=False) as archive:
        for name, file in contents.files.items():
            if isinstance(file, bytes):
                archive.writestr(f"{path.stem}/{name}", file)
            else:
                archive.write(file, f"{path.stem}/{name}")


def pack(model: str | Path, destination: str | Path, *, overwrite: bool = False) -> Path:
    """Write a model, an adapter or a run's final model to a `.zip` file, or else to a folder."""
    contents, destination = model_contents(model), Path(destination).expanduser()
    as_zip = destination.suffix.lower() == ".zip"
    _require_mounted(destination)
    _require_free(destination, contents.folder, as_zip=as_zip, overwrite=overwrite)
    require_no_token(contents.files)
    try:
        with exporting_to(destination):
            if as_zip:
                _zip(contents, destination)
            else:
                with whole_folder(destination, replace=overwrite) as draft:
                    write_files(contents.files, draft)
    except (OSError, DiskFull) as error:
        number = errno.ENOSPC if isinstance(error, DiskFull) else error.errno
        reason = os.strerror(number) if number else error
        size = sum(map(size_of, contents.files.values()))
        raise CourseError(
            f"Cannot write {destination} ({reason}). It needs "
            f"{size / 1e6:,.0f} MB; check the space and the permissions."
        ) from error
    return destination
