"""Puts each diagram into the Markdown cell that names it, so that a lesson needs no other file."""

import re
from base64 import b64encode
from pathlib import Path

import nbformat

# Importing these registers their diagrams.
from diagrams import agents, foundations, internals, real_work, rewards, shipping, training  # noqa: F401
from diagrams.sheet import DIAGRAMS

NAMED = re.compile(r"\]\(attachment:(\w+)\.png\)")


def attach_diagrams(path: Path) -> None:
    lesson = nbformat.read(path, as_version=4)
    for cell in lesson.cells:
        cell.pop("attachments", None)
        for name in NAMED.findall(cell.source) if cell.cell_type == "markdown" else ():
            if name not in DIAGRAMS:
                raise SystemExit(f"{path.name} shows {name}.png, but diagrams/ has no {name}().")
            png = b64encode(DIAGRAMS[name].png()).decode()
            cell.setdefault("attachments", {})[f"{name}.png"] = {"image/png": png}
    nbformat.write(lesson, path)
