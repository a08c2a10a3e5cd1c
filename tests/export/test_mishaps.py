"""A full disk, a killed export, and two exports to one place."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.export import gguf, merge, pack, script
from course_utils.export.drafts import exporting_to

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")

KILLED = """
import os, signal, sys
from pathlib import Path
from course_utils._files import whole_file, whole_folder
from course_utils.export.drafts import exporting_to

with exporting_to(Path("out/m.gguf")), whole_file(Path("out/m.gguf")) as one:
    with whole_file(Path("out/Modelfile")) as two, whole_file(Path("out/m.zip")) as three:
        with whole_folder(Path("out/merged")) as four, whole_folder(Path("out/script")) as five:
            for file in (one, two, three, four / "part", five / "part"):
                file.write_text("half")
            os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_disk_that_fills_during_the_weights_gets_a_message(tiny):
    import resource

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(CourseError, match=r"m.gguf: the disk seems to be full"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, usual[1]))
        try:
            gguf(tiny, "out/m.gguf")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not any(Path("out").iterdir())


def test_the_next_export_removes_what_a_killed_one_left(tiny_run):
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    assert len(list(Path("out").glob("*.partial"))) == 5
    Path("out/.notes.partial").write_text("mine")
    gguf(tiny_run.folder, "out/m.gguf")
    pack(merge(tiny_run.folder, "out/merged"), "out/m.zip")
    script(tiny_run.folder, "out/script")
    assert [path.name for path in Path("out").glob("*.partial")] == [".notes.partial"]


def test_the_draft_of_an_export_that_is_still_running_is_left_alone(merged):
    with exporting_to(Path("m.zip")):
        (draft := Path(".m.zip.0123abcd.partial")).write_text("half")
        with pytest.raises(CourseError, match="Another export"):
            pack(merged, "m.zip")
        assert draft.exists()
