"""A program that follows the user docs of a release must keep working.

released.txt lists the names and flags that those docs showed. Everything else may change.
"""

import json
import re
from importlib import import_module
from pathlib import Path

import pytest
from typer.main import get_command

from course_utils.cli import _app
from tests.course.checks import ROOT

LINES = Path(__file__).with_name("released.txt").read_text(encoding="utf-8").splitlines()
RELEASED = {place.rstrip(":"): set(names) for place, *names in map(str.split, LINES)}


@pytest.mark.parametrize("place", RELEASED)
def test_what_was_shown_is_still_offered(place):
    if place.startswith("course_utils"):
        module = import_module(place)
        offered = {name for name in module.__all__ if hasattr(module, name)}
    else:
        parameters = get_command(_app).commands[place].params
        offered = {flag for each in parameters for flag in each.opts + each.secondary_opts}
    assert RELEASED[place] <= offered


def test_nothing_is_held_that_the_docs_do_not_show():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = " ".join(page.read_text(encoding="utf-8") for page in pages)
    for lesson in ROOT.glob("notebooks/*.ipynb"):
        text += " ".join("".join(c["source"]) for c in json.loads(lesson.read_bytes())["cells"])
    shown = set(re.findall(r"[\w-]+", text))
    assert {name for names in RELEASED.values() for name in names} <= shown
