"""Batching, votes, the split of a gain, examples, forgetting, leaks, and mean rewards."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch

from course_utils import CourseError
from course_utils.data import load_rows, word_problems
from course_utils.evaluation import (
    Answer,
    Samples,
    Scores,
    answer_rows,
    evaluate,
    score_model,
    split_gain,
    with_examples,
)
from course_utils.evaluation.exam import Exam
from course_utils.evaluation.examiner import checked
from course_utils.evaluation.few_shot import worked_examples
from course_utils.evaluation.replies import Replies
from course_utils.models.loader import load_for_inference
from course_utils.models.sources import find_model
from course_utils.profiles import load_profile
from course_utils.rewards import Reply, Tags, is_correct
from course_utils.tasks.checks import gives_answer
from course_utils.tasks.recipe import Recipe, task_of
from course_utils.training import train
from tests.small_models import small_model

TASK = {"system_prompt": "Answer briefly.", "difficulty": "easy"}


def answer(text, gold="14", tokens=5):
    marks = is_correct(text, gold), is_correct(text, gold, strict=True)
    return Answer("Question", gold, text, tokens, False, *marks)


def test_unreadable_replies_are_counted_apart_from_wrong_ones():
    replies = [Reply(text, [], False) for text in ("14", "15", "at least 14", "12 or 14")]
    rows = [{"prompt": [{"role": "user", "content": "Question"}], "answer": "14"}] * len(replies)
    exam = Exam(Recipe.of_prompt_only(None), rows, gives_answer)
    summary = checked(exam, Replies(replies, Tags())).to_dict()
    assert (summary["accuracy"], summary["unreadable"]) == (0.25, 2)


@pytest.mark.parametrize("architecture", ["llama", "sliding"])  # the fast sampler, and generate()
def test_greedy_answers_ignore_batch_size_order_and_the_models_defaults(architecture, tiny):
    model, tokenizer = small_model(architecture, tiny)
    rows = load_rows("builtin", "test", limit=12)
    alone = answer_rows(model, tokenizer, rows, max_new_tokens=8, batch_size=1).answers
    model.generation_config.update(do_sample=True, temperature=2.0, repetition_penalty=1.5)
    order = random.Random(0).sample(range(12), 12)
    for size in (5, 64):
        mixed = answer_rows(
            model, tokenizer, [rows[i] for i in order], max_new_tokens=8, batch_size=size
        )
        assert mixed.answers == [alone[i] for i in order]
    assert len({each.text for each in alone}) > 1


def test_a_prompt_beyond_the_models_positions_is_refused(tiny):
    with pytest.raises(CourseError, match="1024 positions"):
        answer_rows(*small_model("gpt2", tiny), load_rows(["Hello"]), max_new_tokens=1024)


@pytest.mark.parametrize(
    ("texts", "gold", "credit"),
    [
        (["6 + 8 = 14", "<answer>14.0</answer>", "The answer is 14, not 3.", "3", "3"], "14", 1),
        (["14", "14 - 1 = 13", "13"], "14", 0),
        (["14", "13", "12", "11"], "14", 0.25),
        (["No idea.", "No idea.", "14"], "14", 1),
        (["", "Hm."], "14", 0),
        (["1,080", "$1080", "7"], "1080", 1),
        (["Paris.", "<answer>paris</answer>", "Rome"], "Paris", 1),
    ],
)
def test_the_majority_vote(texts, gold, credit):
    for ordered in (texts, texts[::-1]):
        assert Samples([[answer(text, gold) for text in ordered]]).majority_accuracy == credit


def test_each_kind_of_gain_lands_in_its_own_part():
    before = [answer("14", tokens=99), answer("14, from 6 and 8"), answer("114"), answer("14")]
    after = Scores([answer("<answer>14</answer>")] * 4)

    def parts(**options):
        split = split_gain(Scores(before), after, token_limit=20, **options)
        return [4 * p.gain for p in (split.total, split.finishing, split.format, split.correctness)]

    assert parts() == [3, 1, 1, 1]
    assert parts(strict=True) == [4, 0, 3, 1]


def test_every_extra_reaches_the_json(cli, tiny_run):
    flags = "--baseline base --limit 30 --samples 6 --shots 2 --forgetting --json"
    result = json.loads(cli("evaluate", tiny_run.folder, *flags.split())[1])
    assert list(result["pass_at_k"]) == ["1", "2", "4", "6"] and result["train_overlap"] == 0
    assert result["baseline_pass_at_k"]["1"] < result["pass_at_k"]["1"] < result["pass_at_k"]["6"]
    assert result["forgetting"] == pytest.approx(result["text_loss"] - result["baseline_text_loss"])
    rows = load_rows("builtin", "test", limit=30, **TASK)
    shown = with_examples(rows, worked_examples(task_of(tiny_run.profile), 2, rows))
    expected = score_model("tiny", shown, max_new_tokens=24)
    assert result["few_shot_mean_length"] == expected.mean_length != result["baseline_mean_length"]
    assert result["over_few_shot_gain"] == pytest.approx(result["accuracy"] - expected.accuracy)


def test_examples_are_right_and_never_the_rows_under_test():
    profile, rows = load_profile("tiny"), load_rows("builtin", "train", limit=50, **TASK)
    golds = {p.question: p.answer for p in word_problems("train", difficulty="easy")}
    examples = worked_examples(task_of(profile), 8, rows)
    assert all(is_correct(reply, golds[question]) for question, reply in examples)
    assert not dict(examples).keys() & {row["prompt"][-1]["content"] for row in rows}
    roles = [turn["role"] for turn in with_examples(rows, examples[:1])[0]["prompt"]]
    assert roles == ["system", "user", "assistant", "user"]


def test_gsm8k_examples_are_worked_in_the_format_asked_for(gsm8k):
    ((question, reply),) = worked_examples(task_of(load_profile("t4")), 1, [])
    (gold,) = (record["answer"] for record in gsm8k if record["question"].strip() == question)
    assert is_correct(reply, gold, strict=True)
    assert reply.startswith("<reasoning>") and "<<" not in reply and "####" not in reply


def test_damage_shows_as_forgetting(tiny):
    model, _ = load_for_inference(find_model("tiny"), "fp32", "cpu")
    with torch.no_grad():
        model.model.norm.weight *= 2
    model.save_pretrained(shutil.copytree(tiny, "damaged"))
    assert evaluate("damaged", baseline="tiny", limit=1, forgetting=True).forgetting.interval[0] > 0
    Path("own.txt").write_text("One short passage.\n\nAnd another one.\n")
    same = evaluate("tiny", baseline="tiny", limit=1, forgetting="own.txt")
    assert same.forgetting.gain == 0 and len(same.text_losses) == 2


def test_training_rows_are_found_in_another_file_despite_case_and_spacing(tiny_run, warned):
    seen = word_problems("train", difficulty="easy")[5].question.upper().replace(" ", "  ")
    Path("q.json").write_text(json.dumps([{"question": q, "answer": 1} for q in (seen, "New?")]))
    found = evaluate(tiny_run.folder, dataset="q.json")
    assert (found.left_out, [a.question for a in found.model.answers]) == (1, ["New?"])
    assert evaluate(tiny_run.folder, dataset="q.json", include_trained=True).train_overlap == 1
    assert "1 of these 2 rows" in warned.text
    assert evaluate("tiny", dataset="q.json").train_overlap is None


@pytest.fixture
def prompts_only():
    questions = [p.question for p in word_problems("test", difficulty="easy", count=40)]
    Path("prompts.txt").write_text("\n".join(questions))
    Path("mine.py").write_text(
        "def worked(completions, **_):\n"
        "    return [float('=' in c[0]['content']) for c in completions]\n"
    )


def test_without_golds_mean_rewards_are_compared(cli, tiny_run, prompts_only):
    command = ("evaluate", tiny_run.folder, "--baseline", "base", "--dataset", "prompts.txt")
    assert "--reward" in cli(*command)[2]
    flags = ("--reward", "mine.py:worked", "--reward-weight", 2, "--output-dir", "out")
    result = json.loads(cli(*command, *flags, "--json")[1])
    rows = [json.loads(line) for line in Path("out/answers.jsonl").read_text().splitlines()]
    assert result["mean_reward"] == pytest.approx(sum("=" in r["model"]["text"] for r in rows) / 20)
    assert 0 < result["reward_gain_interval"][0] < result["reward_gain"]
    assert result["accuracy"] is result["baseline_accuracy"] is result["gain"] is None
    words = cli(*command, *flags)[1]
    assert "Gain in mean reward" in words and "Accuracy" not in words


def test_a_run_without_golds_is_scored_by_its_own_rewards(prompts_only, warned):
    run = train("tiny", dataset="prompts.txt", rewards=["mine.py:worked", "length"], max_steps=1)
    assert evaluate(
        run.folder, baseline="base", dataset="prompts.txt", limit=4, include_trained=True
    ).reward_comparison
    Path("prompts.txt").rename("moved.txt")
    assert (
        evaluate(run.folder, dataset="moved.txt", limit=4, include_trained=True).train_overlap == 4
    )
    (run.final_model / "questions.txt").unlink()  # as in a download
    assert evaluate(run.folder, dataset="moved.txt", limit=4).train_overlap is None
    assert "Cannot check" in warned.text


def test_a_checker_and_a_function_of_ones_own():
    result = evaluate("tiny", limit=9, checker=lambda text, _: "=" in text, rewards="correctness")
    assert result.model.correct == ["=" in each.text for each in result.model.answers]
    assert result.model.rewards == evaluate("tiny", limit=9).model.correct
    with pytest.raises(CourseError, match="ZeroDivisionError"):
        evaluate("tiny", limit=2, rewards=lambda **_: 1 / 0)
    assert evaluate("tiny", limit=2, rewards=lambda **_: [None, 3]).model.mean_reward == 3


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--samples -1", "0 or more"),
        ("--samples 2 --temperature 0", "above 0"),
        ("--reward lenght", "'length'"),
        ("--reward length --reward-weight 1 --reward-weight 2", "one finite weight"),
        ("--reward length --limit 1", "two or more"),
        ("--dataset prompts.txt --reward length --shots 1", "need gold answers"),
        ("--forgetting-text nowhere.txt", "one a line"),
        ("--report mine.py", ".html"),
        ("--output-dir .", "Choose another"),
        ("--shots 100000", "lower --shots"),
    ],
)
def test_a_mistake_gets_one_line(cli, prompts_only, flags, fix):
    status, out, err = cli("evaluate", "tiny", *flags.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1) and fix in err
    assert len(list(Path().iterdir())) == 2
