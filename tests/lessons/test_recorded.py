"""The recorded runs, which the lessons and the README quote."""

import re
from statistics import mean

import pytest

from course_utils import CourseError
from course_utils._files import read_json_lines
from course_utils.algorithm import VARIANTS
from course_utils.lessons import (
    recorded,
    recorded_answers,
    recorded_log,
    recorded_marks,
    recorded_scores,
)
from course_utils.lessons.records import STUDIES
from course_utils.profiles import load_profile
from course_utils.rewards import is_correct
from course_utils.runs import diagnose
from course_utils.runs.folder import METRICS, SHIPPED, TRAINED_WITH, read_settings
from tests.course.checks import ROOT

NAMES = sorted(path.stem for path in (STUDIES / "reasoning-answers").glob("*.jsonl"))


@pytest.mark.parametrize("name", NAMES)
def test_the_recorded_marks_are_todays_on_todays_stories(name):
    answers = recorded_answers(name, range(1, 7)).answers
    assert [is_correct(a.text, a.gold) for a in answers] == [a.correct for a in answers]


def test_the_shipped_adapter_was_trained_by_todays_recipe():
    shipped = read_settings(SHIPPED["reference-reasoning"] / TRAINED_WITH).model_dump()
    recipe = load_profile("reasoning", device="cpu").model_dump()
    for_other_models = {"relative_rate", "warm_relative_rate"}
    differing = {name for name in recipe if shipped[name] != recipe[name]} - for_other_models
    assert differing <= {"start_from", "grpo"}
    assert len(recorded_log("seed-0")) == recipe["max_steps"]


def test_the_wikisql_adapter_was_trained_by_todays_recipe_and_is_the_one_that_was_tested():
    folder = SHIPPED["reference-wikisql"]
    shipped = read_settings(folder / TRAINED_WITH).model_dump()
    recipe = load_profile("wikisql", device="cpu").model_dump()
    assert {name for name in recipe if shipped[name] != recipe[name]} <= {"system_prompt"}
    rewards = [round(entry["reward"], 4) for entry in read_json_lines(folder / METRICS)]
    assert rewards == [entry["reward"] for entry in recorded("wikisql", "seed-0-log")]


def test_the_readme_quotes_real_replies_and_scores():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    before, after = (recorded_marks("wikisql", name) for name in ("published", "seed-0"))
    pairs = zip(before.answers, after.answers, strict=True)
    quoted = [(a.correct, b.correct) for a, b in pairs if f"| `{a.text}` | `{b.text}` |" in readme]
    assert quoted == [(False, True)]
    seeds = mean(recorded_marks("wikisql", f"seed-{seed}").accuracy for seed in range(3))
    assert f"from {before.accuracy:.0%} to {seeds:.0%}" in readme


@pytest.mark.parametrize(("name", "faults"), [("no-warm-start", ["cut_off"]), ("seed-0", [])])
def test_diagnose_names_the_fault_of_the_run_with_no_warm_start(name, faults):
    assert [finding.name for finding in diagnose(recorded_log(name)).findings] == faults


def test_an_unknown_record_is_refused_with_the_known_ones():
    with pytest.raises(CourseError, match="seed-0"):
        recorded_log("seed-00")


def test_every_contestant_answered_the_same_whole_tables():
    runs = [path.stem for path in STUDIES.glob("wikisql-contest/*.jsonl")]
    lines = [line for run in runs for line in recorded("wikisql-contest", run)]
    (asked,) = {tuple(line["rows"]) for line in lines}
    assert all(len(line["marks"]) == len(asked) for line in lines)
    test = recorded("wikisql", "published")
    tables = {test[number]["table"] for number in asked}
    assert asked == tuple(line["row"] for line in test if line["table"] in tables)


@pytest.mark.parametrize("path", sorted(STUDIES.glob("tools/*.jsonl")), ids=lambda path: path.stem)
def test_the_calculator_studys_marks_come_from_the_models_last_words(path):
    for answer in recorded_scores("tools", path.stem).answers:
        if not answer.cut_off:
            last_turn = re.split(r"(?m)^\[tool\] .*$", answer.text)[-1]
            assert is_correct(last_turn, answer.gold) == answer.correct


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_adapter_names_no_folder_of_the_machine_that_made_it(name):
    assert not re.search(r'"/\w', (SHIPPED[name] / TRAINED_WITH).read_text(encoding="utf-8"))


@pytest.mark.parametrize("path", sorted((STUDIES / "ablations").iterdir()), ids=lambda p: p.stem)
def test_an_ablation_is_whole_and_its_accuracy_is_that_of_its_marks(path):
    runs = recorded("ablations", path.stem)
    has_one_seed = path.stem.startswith(("start", "few-shot", "qlora"))
    assert [run["seed"] for run in runs] == ([0] if has_one_seed else [0, 1])
    stories, steps = (120, 20) if path.stem in VARIANTS else (360, 30)
    for run in runs:
        is_only_logged = path.stem.startswith(("group", "beta"))
        for tested in () if is_only_logged else (run, *run.get("routes", [])):
            assert len(tested["marks"]) == stories
            assert tested["accuracy"] == pytest.approx(tested["marks"].count("1") / stories)
        if "log" in run:
            assert [entry["step"] for entry in run["log"]] == list(range(1, steps + 1))
