"""Rows drawn at random, intervals that allow for groups, and `sample`."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from course_utils import CourseError
from course_utils._files import read_json_lines
from course_utils.data import word_problems
from course_utils.evaluation import (
    Samples,
    Scores,
    compare,
    evaluate,
    sample,
    split_gain,
    wilson_interval,
)
from course_utils.evaluation.few_shot import worked_examples
from course_utils.evaluation.statistics import (
    allowing_for_groups,
    compare_means,
    design_effect,
    grouped_accuracy_interval,
)
from course_utils.lessons import score_on_test
from course_utils.models import load_policy
from course_utils.rewards import is_correct
from course_utils.runs import read_run
from course_utils.tasks import Task, load_task
from course_utils.training import warm_start

SORTED = [
    {"question": f"Is {n} low or high?", "answer": "low" if n < 50 else "high", "ten": n // 10}
    for n in range(100)
]


def test_a_limit_and_examples_are_drawn_from_the_whole_of_a_sorted_file():
    task = Task(lambda split: SORTED)
    golds = [a.gold for a in evaluate("tiny", task=task, limit=30, max_new_tokens=1).model.answers]
    assert 8 < golds.count("low") < 22
    assert {reply for _, reply in worked_examples(task, 8, tested=[])} == {"low", "high"}
    few, more = task.sample("test", 10), task.sample("test", 30)
    assert few == task.sample("test", 10) == [row for row in more if row in few]
    assert task.sample("test", 500) == task.sample("test", None) == task.load("test")


def test_copies_of_a_row_tell_no_more_than_the_row_does():
    marks = [True] * 30 + [False] * 20
    separate = [str(n) for n in range(50)]
    assert grouped_accuracy_interval(marks, separate) == pytest.approx(wilson_interval(30, 50))
    assert design_effect(marks * 8, separate * 8) == pytest.approx(8, rel=0.02)
    copies = grouped_accuracy_interval(marks * 8, separate * 8)
    assert copies == pytest.approx(wilson_interval(30, 50), abs=0.002)


def test_with_groups_an_interval_still_covers_the_truth_19_times_in_20():
    rng, groups = random.Random(0), [str(row // 8) for row in range(320)]
    naive = allowed = 0
    for _ in range(200):  # each model is good at some groups, and neither is better overall
        before, after = (
            [rng.random() < chance for chance in rng.choices([0.1, 0.9], k=40) for _ in range(8)]
            for _ in range(2)
        )
        plain = compare(before, after)
        changes = [new - old for old, new in zip(before, after, strict=True)]
        wide = allowing_for_groups(plain, changes, groups)
        naive += plain.interval[0] <= 0 <= plain.interval[1]
        allowed += wide.interval[0] <= 0 <= wide.interval[1] and wide.p_value > 0.05
    assert naive < 150 and 180 <= allowed < 200


@pytest.mark.parametrize("count", [3, 5, 10])
def test_a_few_groups_do_not_make_luck_look_like_a_gain(count):
    rng, groups = random.Random(0), [str(row // 40) for row in range(40 * count)]
    false_alarms = 0
    for _ in range(300):
        shifts = [rng.gauss(0, 1) for _ in range(count)]
        changes = [shift + rng.gauss(0, 1) for shift in shifts for _ in range(40)]
        found = allowing_for_groups(compare_means([0] * len(changes), changes), changes, groups)
        false_alarms += not found.interval[0] <= 0 <= found.interval[1] or found.p_value < 0.05
    assert false_alarms <= 0.075 * 300


def test_a_task_names_the_column_by_which_its_rows_are_grouped():
    def interval(**grouping):
        task = Task(lambda split: SORTED, check=lambda text, row: row["ten"] < 5, **grouping)
        return evaluate("tiny", task=task, max_new_tokens=1).model.accuracy_interval

    assert interval() == wilson_interval(50, 100)
    low, high = interval(group_column="Ten")
    assert low < wilson_interval(5, 10)[0] < low + 0.05 and low + high == pytest.approx(1)
    with pytest.raises(CourseError, match="no column 'table'"):
        interval(group_column="table")


@pytest.mark.parametrize("split", ["train", "familiar", "validation", "test"])
@pytest.mark.parametrize("difficulty", ["easy", "hard"])
def test_a_generated_problem_is_grouped_with_the_others_of_its_template(split, difficulty):
    task = replace(load_task("arithmetic"), difficulty=difficulty)
    problems = word_problems(split, difficulty=difficulty)[:300]
    assert task.groups_of(task.load(split, 300)) == [problem.wording for problem in problems]


def test_the_test_bookings_come_from_ten_templates():
    task = load_task("bookings")
    assert len(set(task.groups_of(task.load("test")))) == 10


def test_the_lessons_score_as_evaluate_does_and_every_interval_allows_for_templates(tiny_run):
    result = evaluate(tiny_run.folder, baseline="base", limit=tiny_run.profile.eval_rows)
    before = score_on_test(*load_policy(tiny_run.profile), tiny_run.profile)
    assert before.correct == result.baseline.correct
    assert before.accuracy_interval == result.baseline.accuracy_interval

    def widths(old, new):
        intervals = [
            new.compared_with(old).interval,
            split_gain(old, new, token_limit=16).total.interval,
            Samples.of(new, 1).pass_interval(1),
        ]
        return np.array([high - low for low, high in intervals])

    pair = (result.baseline, result.model)
    ungrouped = (Scores([replace(a, group=None) for a in each.answers]) for each in pair)
    assert all(widths(*pair) > 1.2 * widths(*ungrouped))


def test_rejection_sampling_is_two_commands(cli):
    asked = ("sample", "tiny", "--output", "right.jsonl", "--samples", 4, "--limit", 20)
    status, out, _ = cli(*asked, "--only-right")
    assert status == 0 and "80 replies to 20 questions" in out
    golds = {
        row["prompt"][-1]["content"]: row["answer"]
        for row in Task("builtin", difficulty="easy").load("train", 20)
    }
    lines = Path("right.jsonl").read_text().splitlines()
    chats = [json.loads(line)["messages"] for line in lines]
    assert 0 < len(set(lines)) == len(lines) < 80
    assert all(is_correct(reply["content"], golds[user["content"]]) for _, user, reply in chats)
    assert "--overwrite" in cli(*asked)[2]
    assert cli(*asked, "--only-right", "--overwrite")[0] == 0
    assert Path("right.jsonl").read_text().splitlines() == lines
    assert sample("tiny", "all.jsonl", samples=4, limit=20).written > len(lines)

    warm = ("warm-start", "--profile", "tiny", "--dataset", "right.jsonl", "--output-dir", "warm")
    status, _, err = cli(*warm)
    assert status == 0 and "Warning" not in err and read_run("warm").final_model.exists()


def test_any_reply_that_was_sampled_can_be_learnt(cli):
    queries = [row["sql"] for row in load_task("sql").load("train", 3)]
    replies = [*queries, "First 3 + 4 = 7.\nThen either 7 or 8."]
    chats = [
        {"messages": [{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": text}]}
        for n, text in enumerate(replies)
    ]
    Path("chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    status, _, err = cli("warm-start", "--profile", "tiny", "--dataset", "chats.jsonl")
    assert status == 0 and "Warning" not in err


def test_nothing_is_written_if_no_reply_is_right():
    task = Task(lambda split: SORTED, check=lambda text, row: False)
    with pytest.raises(CourseError, match="None of the 3 replies was right"):
        sample("tiny", "none.jsonl", task=task, limit=3, only_right=True)
    assert not Path("none.jsonl").exists()


def test_levels_that_a_sampled_file_lacks_are_refused_with_a_cure_that_works(cli):
    sample("tiny", "right.jsonl", samples=4, limit=20, only_right=True)
    Path("mine.toml").write_text('base = "tiny"\nwarm_levels = [1]\n')
    warm = ("warm-start", "--profile", "mine.toml", "--dataset", "right.jsonl", "--examples", 8)
    status, _, error = cli(*warm)
    assert status and "--set 'levels=[]' --set 'warm_levels=[]'" in " ".join(error.split())
    assert cli(*warm, "--set", "levels=[]", "--set", "warm_levels=[]")[0] == 0


def test_naming_a_built_in_task_asks_its_questions_and_not_those_of_the_runs_file():
    sample("tiny", "right.jsonl", samples=4, limit=20, only_right=True)
    run = warm_start("tiny", task="arithmetic", dataset="right.jsonl", warm_examples=8)
    sample(run.folder, "again.jsonl", task="arithmetic", limit=5, split="test")
    trained, asked = (
        {chat["messages"][-2]["content"] for chat in read_json_lines(Path(name))}
        for name in ("right.jsonl", "again.jsonl")
    )
    assert len(asked) == 5 and not asked & trained
