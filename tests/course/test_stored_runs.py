"""Runs that were stopped under the release `31c11fe` go on today as they would have then."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from safetensors.torch import load_file

from course_utils.evaluation import evaluate
from course_utils.export import merge
from course_utils.runs import read_run
from course_utils.training import train, warm_start
from tests.course.checks import ROOT

TASK = """
from course_utils.tasks import Task

def varied(completion_ids, **_):
    return [sum(ids) % 5 for ids in completion_ids]

rows = [
    {"question": f"What is {n} + 2?", "answer": n + 2, "notes": {"ab"[n % 2]: n}, "x": n / 2 or 0}
    for n in range(40)
]
task = Task(rows, rewards=[varied])
"""
STORE = """
import shutil
from pathlib import Path
import course_utils
from course_utils.training import train, warm_start

assert Path(course_utils.__file__).parents[1] == Path.cwd()
same = {"model_name": "tiny", "task": "mine.py:task", "max_steps": 4, "save_steps": 2}
train("cpu", output_dir="grpo", batch_size=2, **same)
warm_start("cpu", output_dir="warm", **same)
for name in ("grpo", "warm"):
    shutil.copytree(name, f"{name}-stopped", ignore=shutil.ignore_patterns("final*", "*-4"))
"""


@pytest.mark.slow
def test_they_resume_at_their_stored_rates_and_merge_and_evaluate(tiny, tmp_path):
    command = ["git", "-C", ROOT, "archive", "31c11fe", "course_utils"]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("needs a clone with its history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    Path("mine.py").write_text(TASK)
    subprocess.run([sys.executable, "-c", STORE], check=True)

    # The profile is named again, and today it would give this model other rates.
    same = {"model_name": "tiny", "task": "mine.py:task", "max_steps": 4, "resume": True}
    resumed = {
        "grpo": train("cpu", output_dir="grpo-stopped", batch_size=2, **same),
        "warm": warm_start("cpu", output_dir="warm-stopped", **same),
    }
    for name, run in resumed.items():
        ours, theirs = (
            load_file(each.final_model / "adapter_model.safetensors")
            for each in (run, read_run(name))
        )
        assert all(ours[key].allclose(theirs[key], atol=1e-6) for key in theirs), name
        asked = {"max_new_tokens": 8}
        assert (
            evaluate(merge(name, f"{name}-merged"), **asked).model == evaluate(name, **asked).model
        )
