"""Answers that are stated in ordinary sentences, as chat models write them."""

import json
from pathlib import Path

import pytest

from course_utils.rewards import check_answer, correctness_reward, is_correct

# Model-labelled. The few that the checker is known to get wrong are marked "misjudged".
LINES = Path(__file__).with_name("prose.jsonl").read_text(encoding="utf-8").splitlines()


def test_only_the_known_cases_are_misjudged():
    for case in map(json.loads, LINES):
        asked = case.get("question", "")
        verdict = check_answer(case["completion"], case["answer"], question=asked)
        assert (verdict.correct != case["lenient"]) == ("misjudged" in case), (case, verdict)


@pytest.mark.parametrize(
    ("text", "question", "value"),
    [
        ("She pays **$64** for 16 glasses.", "", 64),
        ("There are 40 / 5 = 8 rows of 5 stars.", "", 8),
        ("4 workers need 9 days.", "How long do 4 workers need?", 9),
        ("4 workers need 9 days.", "How many workers finish in 9 days?", 4),
        ("240 / 60 = 4. So it covers 240 miles in 4 hours.", "", 4),
        ("It takes 3 hours to make all 6 cakes.", "", 3),
        ("She had 14 and now has 9.", "", 9),
        ("Substituting this back into g = s + 30, we get g = 40 + 30 = 70.", "", 70),
        ("fourteen", "", 14),
    ],
)
def test_the_evidence_chooses_one_number_whatever_the_gold(text, question, value):
    assert [n for n in range(250) if is_correct(text, n, question=question)] == [value]


def test_the_reward_knows_which_numbers_the_prompt_gave():
    prompts = [[{"role": "user", "content": "How many finish in 9 days?"}], "How long do 4 need?"]
    replies = ["4 workers need 9 days."] * 2
    assert correctness_reward(prompts=prompts, completions=replies, answer=[4, 4]) == [1, 0]


@pytest.mark.parametrize(
    ("plain", "latex"),
    [("pi/5", r"\frac{\pi}{5}"), ("7*pi", r"7\pi"), ("7 pi", r"7\pi"), ("ln(4)", r"2\ln 2")],
)
def test_plain_notation_matches_latex(plain, latex):
    assert is_correct(rf"\boxed{{{plain}}}", latex) and is_correct(rf"\boxed{{{latex}}}", plain)
    assert not is_correct(r"\boxed{7}", plain)
