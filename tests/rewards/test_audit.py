"""The faulty rewards here are of kinds that widely copied tutorials contain."""

import json
import re

import pytest
from transformers import AutoTokenizer

from course_utils import rewards
from course_utils.data import load_rows
from course_utils.rewards import Tags, audit, correctness_reward, is_correct
from course_utils.tasks import Task


def each(score):
    """A reward function from `score(text, gold)`."""

    def reward(completions, answer, **_):
        return [score(c[0]["content"], gold) for c, gold in zip(completions, answer, strict=True)]

    return reward


def found(report):
    return {(finding.kind, finding.subject) for finding in report.findings}


def tagged(text):
    return text.rpartition("<answer>")[2].partition("</answer>")[0].strip()


def first_digits(text):
    return re.findall(r"-?\d+", text)[:1]


ONE_LINE = r"<reasoning>.*?</reasoning>\s*<answer>.*?</answer>"
FAULTS = {
    "no DOTALL": (lambda t, _: float(bool(re.match(ONE_LINE, t))), "never fires"),
    "gold cut at a comma": (lambda t, g: float([tagged(t)] == first_digits(g)), "wrong but tidy"),
    "both cut at a comma": (
        lambda t, g: float(first_digits(tagged(t)) == first_digits(g)),
        "wrong but tidy",
    ),
    "no minus sign": (lambda t, g: float(tagged(t) == g and "-" not in g), "wrong but tidy"),
    "zero is false": (lambda t, g: float(is_correct(t, g) and g != "0"), "wrong but tidy"),
    "reasoning costs": (lambda t, g: is_correct(t, g) - len(t) / 1e4, "empty reasoning"),
    "a newline outweighs being right": (
        lambda t, g: 0.5 * is_correct(t, g) + t.endswith("</answer>"),
        "wrong but tidy",
    ),
    "0.8 times a negative score": (
        lambda t, g: (1 if is_correct(t, g) else -1) * (0.8 if len(t) > 300 else 1),
        "wrong and padded",
    ),
    "gold anywhere": (
        lambda t, g: float(g in re.findall(r"-?\d[\d,]*\d|-?\d", t)),
        "every number listed",
    ),
    "any block": (lambda t, g: float(f"<answer>\n{g}\n" in t), "several answer blocks"),
    "every tag paid": (
        lambda t, g: is_correct(t, g) + t.count("<answer>") / 9,
        "the answer block repeated",
    ),
    "longer is better": (lambda t, g: is_correct(t, g) + len(t) / 1e4, "padding"),
    "format alone": (lambda t, _: float("</answer>" in t), "tags only"),
    "unreadable gold pays": (lambda t, g: float(is_correct(t, g) or not g), "unreadable gold"),
    "one of two answers": (
        lambda t, g: float(any(is_correct(t, part) for part in g.split(" and "))),
        "partial answer",
    ),
    "raises on no match": (lambda t, g: float(re.search(r"\d+", t)[0] == g), "raises"),
    "NaN": (lambda t, g: float("nan"), "never fires"),
    "infinity": (lambda t, g: float("inf") if is_correct(t, g) else 0, "not finite"),
    "text": (lambda t, g: "1", "wrong type"),
}


@pytest.mark.parametrize(("score", "expected"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_reward_is_caught(score, expected):
    report = audit(each(score))
    assert not report.passed and any(expected in pair for pair in found(report)), report


def test_empty_reasoning_that_ties_is_a_note(warned):
    report = audit(correctness_reward)
    assert not warned.text
    assert report.passed and "empty reasoning" in [note.subject for note in report.notes]


def test_counting_messages_or_dictionary_keys_is_constant(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    for count in (
        len,
        lambda chat: len(tokenizer(chat[0]["content"])),
        lambda chat: len(tokenizer.apply_chat_template(chat, tokenize=True)),
    ):
        report = audit(lambda completions, count=count, **_: [-count(c) for c in completions])
        assert found(report) == {("constant", "<lambda>")}


def test_tags_that_never_reach_the_reward(tiny):
    wants_tags = [correctness_reward, each(lambda text, _: float("<think>" in text))]
    assert audit(wants_tags).passed

    special = AutoTokenizer.from_pretrained(tiny)
    special.add_special_tokens({"extra_special_tokens": ["<think>", "</think>"]})
    prefilling = AutoTokenizer.from_pretrained(tiny)
    prefilling.chat_template += "<think>"
    for options in (
        {"tokenizer": special, "style": "think"},
        {"tokenizer": prefilling},
        {"tags": Tags("think", prefilled=True)},
        {"style": "reasoning_content"},
    ):
        assert ("never fires", "reward") in found(audit(wants_tags, **options))

    repaired = rewards.make_strict_format_reward(Tags("think", prefilled=True))
    assert audit([correctness_reward, repaired], style="think", tokenizer=prefilling).passed


def test_trls_accuracy_reward_never_fires_on_answer_tags():
    from trl.rewards import accuracy_reward

    rows = load_rows([{"question": "6 + 8?", "answer": "14", "solution": "14"}])
    assert found(audit(accuracy_reward, rows=rows, style="tags")) == {
        ("never fires", "accuracy_reward")
    }


def test_bare_math_verify_takes_millions_for_units():
    from math_verify import parse, verify

    reward = each(lambda text, gold: float(verify(parse(gold), parse(text))))
    assert ("exploit", "millions") in found(audit(reward, style="boxed"))


def test_the_wrong_length_none_async_and_plain_strings():
    async def abstains_when_wrong(completions, answer, **_):
        assert isinstance(completions[0], str)
        return [score or None for score in correctness_reward(completions, answer)]

    assert audit(abstains_when_wrong, chat=False).passed
    assert found(audit(lambda **_: [1.0])) == {("wrong length", "<lambda>")}


@pytest.mark.parametrize(("column", "count"), [("answer", 77), ("intent", 77), ("answer", 2)])
def test_a_check_that_pays_for_listing_every_label(column, count):
    rows = [{"question": f"Message {n}", column: f"topic_{n % count}_x"} for n in range(200)]
    careless = Task(rows, check=lambda reply, row: row[column] in reply)
    exact = Task(rows, check=lambda reply, row: row[column] == reply.strip())
    assert found(audit(task=careless)) == {("exploit", "every label listed")}
    assert audit(task=exact).passed


def test_weights_decide():
    pair = [correctness_reward, each(lambda text, _: float(text.endswith(">")))]
    assert audit(pair, [2, 1]).passed and not audit(pair, [1, 2]).passed


def test_own_rows_with_words_extra_columns_and_an_unreadable_gold():
    def weighted(completions, answer, points, **_):
        return [p * s for p, s in zip(points, correctness_reward(completions, answer), strict=True)]

    rows = load_rows([{"question": "Capital of Peru?", "answer": "Lima", "points": 3}])
    assert audit(weighted, rows=rows).passed
    report = audit(weighted, rows=[*rows, rows[0] | {"answer": "?"}])
    assert found(report) == {("unreadable gold", "the data")} and "row 2" in repr(report)


@pytest.mark.parametrize("profile", ["tiny", "cpu", "t4", "a100", "llama-8b-qlora"])
def test_the_arithmetic_profiles_pass(cli, profile):
    status, out, _ = cli("audit", "--profile", profile)
    assert status == 0 and "Passed" in out, out


def test_the_summary_rules_can_be_gamed(cli):
    status, out, _ = cli("audit", "--profile", "tldr-3b-qlora", "--json")
    assert status == 1
    assert "filler of the same length" in [f["subject"] for f in json.loads(out)["findings"]]


def test_a_users_file_on_the_command_line(cli, tmp_path):
    source = (
        "def long(completions, **_):\n    print('hi')\n    return map(len, map(str, completions))"
    )
    (tmp_path / "mine.py").write_text(source)
    weights = ["--reward-weight", 1, "--reward-weight", 1e-6]
    status, out, _ = cli("audit", "correctness", "mine.py:long", *weights, "--json")
    report = json.loads(out)
    assert (status, report["rewards"]) == (1, ["correctness_reward", "long"])
    assert "padding" in [finding["subject"] for finding in report["findings"]]
