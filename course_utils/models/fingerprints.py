"""Digests by which a model's files are known, wherever they are copied or moved."""

import hashlib
from functools import lru_cache
from pathlib import Path

from course_utils._files import digest

_WEIGHT_FILES = ("*.safetensors", "*model*.bin")
_MODEL_FILES = (*_WEIGHT_FILES, "*config.json", "tokenizer*", "*.jinja")
_PIECES, _PIECE_SIZE = 1024, 2**16


@lru_cache(maxsize=256)
def _file_digest(path: Path, size: int, _changed: tuple[int, int]) -> str:
    """Of the whole file up to 64 MB, and beyond that of 64 MB spread evenly through it."""
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_PIECE_SIZE, size // _PIECES)):
            file.seek(start)
            hashed.update(file.read(_PIECE_SIZE))
    return hashed.hexdigest()


def folder_digests(folder: Path, patterns: tuple[str, ...] = _MODEL_FILES) -> dict[str, str]:
    """The digest of each file of the model in a folder, by the file's name."""
    files = {path.absolute() for pattern in patterns for path in folder.glob(pattern)}
    digests = {}
    for path in filter(Path.is_file, files):
        facts = path.stat()
        digests[path.name] = _file_digest(
            path, facts.st_size, (facts.st_mtime_ns, facts.st_ctime_ns)
        )
    return digests


def weights_digest(folder: str | Path) -> str:
    """One digest of the weights in a folder, whatever becomes of its tokenizer or its card."""
    return digest(folder_digests(Path(folder), _WEIGHT_FILES))
