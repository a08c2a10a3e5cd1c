"""`plan --measure`, and what `train` says as it goes."""

import json
import re
from pathlib import Path
from statistics import fmean

import pytest

from course_utils import CourseError
from course_utils.tasks import Task
from course_utils.training import plan, train
from course_utils.training.forecast import StepSeconds, seconds_left


def test_it_reports_the_first_steps_of_the_very_run_and_leaves_nothing(cli, tiny_run):
    status, out, _ = cli("plan", "--profile", "tiny", "--measure", "--json")
    found, real = json.loads(out)["measured"], tiny_run.metrics()[:5]
    assert status == 0 and (found["steps"], found["groups"]) == (60, 20)
    assert found["learning_rate"] == 1e-3 and found["peak_bytes"] > 1e8
    assert found["reward"] == pytest.approx(fmean(entry["reward"] for entry in real))
    assert 1 - found["mixed_share"] == pytest.approx(fmean(e["frac_reward_zero_std"] for e in real))
    assert 60 * found["total_minutes"] > 20 * found["seconds_per_step"] > 0
    assert not list(Path().iterdir())


def test_only_the_updates_get_quicker_and_only_if_ties_save_work():
    pace = StepSeconds(sampling=2, update=10)
    assert seconds_left(pace, 5, 105, ties_save_work=False) == 1200
    updates = sum(25 / (step + 20.5) for step in range(5, 105))
    assert seconds_left(pace, 5, 105, True) == pytest.approx(200 + 10 * updates, rel=1e-3)
    assert seconds_left(pace, 5, 5, True) == 0


def test_it_says_when_there_is_no_signal():
    rows = [{"question": f"Say word {n}.", "answer": "zebra"} for n in range(40)]
    task = Task(lambda split: rows, max_new_tokens=1)
    text = str(plan("tiny", task=task, measure=True, max_steps=1, eval_every=1))
    assert "no signal" in text and "Most replies were cut off" in text


def test_it_does_not_measure_a_model_that_a_warm_start_would_change():
    with pytest.raises(CourseError, match="--from"):
        plan("tiny", warm_start=True, measure=True)


def test_train_shows_the_rate_the_time_left_and_the_tied_groups(capsys):
    tied = train("tiny", max_steps=2).metrics()[0]["frac_reward_zero_std"]
    shown = capsys.readouterr().err
    assert "at a rate of 0.001" in shown
    assert re.search(rf"Step 1 of 2, .* about \d+ s left: .* {tied:.0%} of groups tied", shown)
