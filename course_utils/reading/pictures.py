"""The `image` column. Whatever form a picture comes in, a row holds the path of its file."""

import hashlib
import io
from functools import lru_cache
from pathlib import Path
from typing import Any

from course_utils._files import cache_folder, whole_file
from course_utils.errors import CourseError, first_line
from course_utils.reading.records import Row

IMAGE = "image"  # TRL's name for the column
_KEPT = "pictures"  # the folder in the cache, for pictures that have no file to use as it is


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _kept_copy(picture: Any, name: str) -> Path:
    """Save a picture upright, and on white, since Transformers would show clear parts as black."""
    from PIL import Image, ImageOps

    if picture.mode[0] in "IF":  # Pillow would cut every shade above 255 to white
        raise ValueError("it has more than 8 bits for each shade")
    if not (path := cache_folder() / _KEPT / f"{name}.png").exists():
        upright = ImageOps.exif_transpose(picture).convert("RGBA")
        flat = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright)
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path) as draft:
            flat.convert("RGB").save(draft, "png")
    return path


@lru_cache(maxsize=100_000)
def _usable_file(path: Path, digest: str) -> Path:
    """Decode a file now, and not in the middle of a run. Any but the plainest gets a copy."""
    from PIL import Image

    with Image.open(path) as picture:
        picture.load()
        is_plain = picture.format in ("PNG", "JPEG") and picture.mode in ("RGB", "L")
        if is_plain and not picture.has_transparency_data:
            return path
        return _kept_copy(picture, digest)


def _file_of(cell: Any, folder: Path) -> Path:
    from PIL import Image

    if isinstance(cell, dict):  # as `datasets` writes a picture in a Parquet file
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, Image.Image):
        pixels = repr(cell.size).encode() + cell.convert("RGBA").tobytes()
        return _kept_copy(cell, _short_hash(pixels))
    if isinstance(cell, bytes):
        return _kept_copy(Image.open(io.BytesIO(cell)), _short_hash(cell))
    if not isinstance(cell, str | Path) or "://" in str(cell):
        raise ValueError(f"{cell!r:.60} is not the path of a file, and nothing is downloaded")
    path = (folder / Path(str(cell).strip()).expanduser()).absolute()
    return _usable_file(path, picture_digest(path))


def picture_file(cell: Any, folder: Path = Path(), where: str = "A row") -> str:
    """Return the file of a picture that is given as a path, as bytes, or as a Pillow image."""
    from PIL import Image

    try:
        return str(_file_of(cell, folder))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise CourseError(
            f"{where} has a picture that cannot be read ({first_line(error)}). Give the path of a "
            "PNG or JPEG file, from the data's own folder. If the questions need no pictures, "
            f"rename the column '{IMAGE}'."
        ) from None


@lru_cache(maxsize=100_000)
def _digest_of_file(path: Path, _changed: tuple[int, ...]) -> str:
    return _short_hash(path.read_bytes())


def picture_digest(file: str | Path) -> str:
    """Return a short name for a picture's content, which stays the same wherever it is moved."""
    if (path := Path(file)).parent == cache_folder() / _KEPT:
        return path.stem
    facts = path.stat()
    return _digest_of_file(path, (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))


def _without_picture_parts(value: Any) -> Any:
    """Take the `{"type": "image"}` parts out of a chat. The picture goes before its question."""
    if isinstance(value, list):
        kept = [v for v in value if not (isinstance(v, dict) and v.get("type") == IMAGE)]
        return list(map(_without_picture_parts, kept))
    if isinstance(value, dict) and "content" in value:
        return value | {"content": _without_picture_parts(value["content"])}
    return value


def with_picture_file(record: dict[str, Any], source: str, place: str) -> dict[str, Any]:
    """Return a record with its picture as a path. A relative one starts from the data's folder."""
    if not (cell := record.get(IMAGE) or record.get("images")):
        return record
    cells, where = cell if isinstance(cell, list) else [cell], f"{source}, {place},"
    if len(cells) > 1:
        raise CourseError(f"{where} has {len(cells)} pictures, and a row can have only one.")
    origin = Path(source).expanduser()
    file = picture_file(cells[0], origin if origin.is_dir() else origin.parent, where)
    others = {name: _without_picture_parts(v) for name, v in record.items() if name != "images"}
    return others | {IMAGE: file}


def picture_of(row: Row) -> str | None:
    """Return the file of a row's picture, if it has one."""
    cell = row.get(IMAGE)
    return (cell if isinstance(cell, str) else picture_file(cell)) if cell else None


def has_pictures(rows: Any) -> bool:
    """Whether these rows have pictures. Either all of a task's rows have one, or none has."""
    return bool(len(rows) and rows[0].get(IMAGE))


def refuse_pictures(rows: Any, what: str) -> None:
    if has_pictures(rows):
        raise CourseError(
            f"{what} cannot take pictures, and the rows have an '{IMAGE}' column. "
            "docs/data.md says what can."
        )
