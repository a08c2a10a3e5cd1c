"""The public files that the built-in tasks read: where each comes from, and fetching it once."""

import hashlib
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

from course_utils._console import notify
from course_utils._files import cache_folder, whole_file
from course_utils.errors import CourseError, first_line


@dataclass(frozen=True)
class Download:
    """A file at a fixed commit, with its checksum: "sha256:..." or, as git has it, "blob:..."."""

    address: str
    checksum: str

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2]


def on_github(repository: str, commit: str, path: str, checksum: str) -> Download:
    return Download(f"https://raw.githubusercontent.com/{repository}/{commit}/{path}", checksum)


def _require_blob_id(path: Path, checksum: str) -> None:
    content = path.read_bytes()
    if f"blob:{hashlib.sha1(b'blob %d%c' % (len(content), 0) + content).hexdigest()}" != checksum:
        path.unlink()
        raise ValueError("it does not match its checksum")


def _fetched(download: Download, place: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("ERROR")
    is_blob = download.checksum.startswith("blob:")
    notify(f"Downloading {download.name} (once).")
    with whole_file(place) as draft:
        known_hash = None if is_blob else download.checksum
        pooch.retrieve(download.address, known_hash, draft.name, draft.parent)
        if is_blob:
            _require_blob_id(draft, download.checksum)
    return place


def _unpack(archive: Path, member: str, place: Path) -> None:
    with tarfile.open(archive) as files, whole_file(place) as draft:
        if (packed := files.extractfile(member)) is None:
            raise ValueError(f"{member} is not a file")
        draft.write_bytes(packed.read())


def public_file(place: str, download: Download, member: str | None = None) -> Path:
    """The file at `place` under GRPO_COURSE_DATA, or else in the cache, downloaded if need be.

    With a `member`, the download is a tar archive, and the file is that one inside it.
    """
    root = os.environ.get("GRPO_COURSE_DATA")
    if root and (own := Path(root, place).expanduser()).is_file():
        return own
    if (kept := cache_folder() / "data" / place).is_file():
        return kept
    try:
        if member is None:
            return _fetched(download, kept)
        archive = kept.with_name(download.name)
        _unpack(archive if archive.is_file() else _fetched(download, archive), member, kept)
    except CourseError:
        raise
    except (OSError, ValueError, KeyError, tarfile.TarError) as error:
        wanted = "it" if member is None else f"its file {member}"
        raise CourseError(
            f"Cannot download {download.name} ({first_line(error):.120}). Check your connection. "
            f"Or fetch {download.address} yourself, and save {wanted} as {place} in the folder "
            f"that GRPO_COURSE_DATA names{f' ({root})' if root else ''}."
        ) from error
    return kept
