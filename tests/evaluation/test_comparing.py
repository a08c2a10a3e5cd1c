import json
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.evaluation import compare_runs, evaluate
from course_utils.training import train

TASKS = """
from course_utils.tasks import Task

ROWS = [f"What is {n} plus 1?" for n in range(80)]
short = Task(ROWS, check=lambda text, row: "=" in text)
long = Task(ROWS, check=lambda text, row: "+" in text)
paid = Task(ROWS, rewards=["length"], demonstrate=lambda row: "1 + 1 = 2")
"""


def test_it_gives_the_differences_and_evaluates_figures(tiny_run, cli):
    short = train("tiny", output_dir="short", max_steps=2, learning_rate=2e-3).folder
    asked = ("compare", short, tiny_run.folder, "tiny", "--limit", 40)
    status, out, _ = cli(*asked, "--json", "--report", "r.html")
    found, due = json.loads(out), evaluate(tiny_run.folder, baseline=short, limit=40).to_dict()
    assert status == 0 and found["settings"]["learning_rate"] == [2e-3, 1e-3, None]
    assert "temperature" not in found["settings"] and found["warnings"] == []
    for key in ("accuracy", "baseline_accuracy", "gain", "gain_interval", "p_value"):
        assert found["runs"][1][key] == pytest.approx(due[key])
    assert "Reward in training, short" in Path("r.html").read_text(encoding="utf-8")
    assert "Gains are over short" in cli(*asked)[1]


def test_other_rows_or_another_check_are_refused_unless_one_is_chosen(tiny_run):
    Path("tasks.py").write_text(TASKS)
    short, long = (
        train("tiny", task=f"tasks.py:{n}", max_steps=1).folder for n in ("short", "long")
    )
    for runs, message in [
        ([short, long], "different checks"),
        ([short, tiny_run.folder], "different test rows"),
        ([short, short.absolute()], "two or more"),
    ]:
        with pytest.raises(CourseError, match=message):
            compare_runs(runs)
    assert "curves do not compare" in str(compare_runs([short, long], task="tasks.py:long"))
    assert not compare_runs([short, short / "checkpoint-1"]).warnings


def test_a_second_baseline_is_refused(cli):
    status, _, error = cli("evaluate", "tiny", "--baseline", "tiny", "--baseline", "reference")
    assert status == 1 and "compare" in error


def test_the_report_says_if_few_shots_were_not_tried_and_they_need_no_check(cli):
    Path("tasks.py").write_text(TASKS)
    asked = ("evaluate", "tiny", "--baseline", "tiny", "--task", "tasks.py:paid")
    assert "was not tried" in cli(*asked)[1]
    out = cli(*asked, "--shots", 2)[1]
    assert "was not tried" not in out and "reward over the 2-shot prompt" in out
