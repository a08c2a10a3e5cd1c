import ast
import json
from itertools import combinations
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.rewards.sandbox import has_sandbox
from course_utils.tasks import gym, load_task
from course_utils.training import train

pytest.importorskip("reasoning_gym")


@pytest.fixture(autouse=True)
def few_puzzles(monkeypatch):
    monkeypatch.setattr(gym, "_PUZZLES", 200)


def test_splits_share_no_question_and_a_near_miss_earns_nothing():
    task = load_task("reasoning-gym:leg_counting")
    splits = [task.load(split) for split in ("train", "validation", "test")]
    for one, other in combinations(splits, 2):
        assert not {str(row["prompt"]) for row in one} & {str(row["prompt"]) for row in other}
    row = splits[0][0]
    assert task.check(task.demonstration(row), row)
    assert not task.check(f"<answer>1{row['solution']}</answer>", row)


@pytest.mark.skipif(not has_sandbox(), reason="needs bubblewrap")
def test_a_scorer_that_evaluates_text_runs_only_in_the_sandbox():
    task, mark = load_task("reasoning-gym:countdown"), Path("escaped").absolute()
    row = task.load("test")[0]
    for harmful in (f"open({str(mark)!r}, 'w')", "__import__('os')._exit(0)"):
        assert not task.check(f"<answer>{harmful}</answer>", row)
    assert task.check(f"<answer>({row['solution']})</answer>", row) and not mark.exists()


def test_without_a_sandbox_a_task_that_needs_its_scorer_is_refused(monkeypatch):
    monkeypatch.setattr(gym, "has_sandbox", lambda: False)
    gym.task_called.cache_clear()
    for name in ("countdown", "graph_color"):
        with pytest.raises(CourseError, match="needs bubblewrap"):
            load_task(f"reasoning-gym:{name}")
    assert load_task("reasoning-gym:leg_counting").load("test")


@pytest.mark.skipif(not has_sandbox(), reason="needs bubblewrap")
def test_a_puzzle_with_no_stored_answer_pays_for_a_solution():
    task = load_task("reasoning-gym:graph_color")
    row = task.load("test")[0]
    colours = ast.literal_eval(row["entry"])["metadata"]["possible_answer"]
    assert task.check(json.dumps(colours), row)
    assert not task.check(json.dumps(dict.fromkeys(colours, 9)), row)


@pytest.mark.skipif(not has_sandbox(), reason="needs bubblewrap")
def test_a_scorer_gets_the_entry_as_the_library_made_it(monkeypatch):
    monkeypatch.setattr(gym, "_PUZZLES", 5)
    row = gym._puzzles("rearc")[0]  # its scorer compares tuples
    assert gym._scorer().gives_full_marks("rearc", row["solution"], row["entry"])


def test_a_run_remembers_it():
    small = {"max_steps": 1, "max_new_tokens": 4, "batch_size": 1}
    run = train("tiny", task="reasoning-gym:leg_counting", **small)
    assert "legs" in evaluate(run.folder, limit=2, max_new_tokens=4).model.answers[0].question


def test_a_wrong_name_gets_a_hint():
    with pytest.raises(CourseError, match="leg_counting"):
        load_task("reasoning-gym:leg_countin")
