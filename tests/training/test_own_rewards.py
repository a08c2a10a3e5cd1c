import json

import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from course_utils import CourseError
from course_utils.data import chat_prompt, word_problems
from course_utils.models import load_reward_model
from course_utils.runs import read_run
from course_utils.training import train_reward_model

TRAIN = ["train", "--profile", "tiny", "--max-steps", 2, "--output-dir", "out"]


def pairs(split, count):
    return [
        {"prompt": p.question, "chosen": f"{p.a} + {p.b} = {p.answer}", "rejected": f"Maybe {p.a}."}
        for p in word_problems(split, difficulty="easy", count=count)
    ]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    return train_reward_model(pairs("train", 160), "tiny", folder, learning_rate=1e-3)


def test_a_reward_model_ranks_held_out_pairs(judge):
    reward, held_out = load_reward_model(judge), pairs("test", 40)
    chosen, rejected = (
        reward(prompts=[p["prompt"] for p in held_out], completions=[p[side] for p in held_out])
        for side in ("chosen", "rejected")
    )
    assert sum(a > b for a, b in zip(chosen, rejected, strict=True)) >= 36


def test_its_scores_are_the_classifiers_own_whatever_the_padding(judge):
    model = AutoModelForSequenceClassification.from_pretrained(judge)
    tokenizer = AutoTokenizer.from_pretrained(judge)
    replies = [[{"role": "assistant", "content": text}] for text in ("", "2", "1 + 1 = 2 or so")]
    alone = [
        model(**tokenizer.apply_chat_template(chat_prompt("1 + 1?") + reply, return_tensors="pt"))
        for reply in replies
    ]
    together = load_reward_model(judge)(prompts=[chat_prompt("1 + 1?")] * 3, completions=replies)
    assert together == pytest.approx([output.logits.item() for output in alone], abs=1e-4)


def test_a_classifier_with_labels_gives_log_odds(tiny, tmp_path):
    labels = dict(enumerate(["rude", "kind", "dull"]))
    model = AutoModelForSequenceClassification.from_pretrained(tiny, id2label=labels)
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    with pytest.raises(CourseError, match="rude, kind, dull"):
        load_reward_model(tmp_path)
    chance = model(**tokenizer("Hello", return_tensors="pt")).logits.softmax(1)[0, 1]
    scores = load_reward_model(tmp_path, label="KIND")(prompts=["", ""], completions=["Hello", ""])
    assert scores[0] == pytest.approx(torch.logit(chance).item(), abs=1e-4)


def test_bad_pairs_and_a_taken_folder(judge):
    with pytest.raises(CourseError, match="Pair 2 needs"):
        train_reward_model([*pairs("train", 1), {"prompt": "?"}], "tiny", "out")
    with pytest.raises(CourseError, match="holds other files"):
        train_reward_model(pairs("train", 1), "tiny", judge)


def test_each_reward_keeps_its_curve_and_its_weight(cli, judge, tmp_path):
    (tmp_path / "mine.py").write_text("def bonus(points, **_):\n    return points")
    rows = [{"question": f"What is {n} plus 1?", "answer": n + 1, "Points": 1.5} for n in range(4)]
    (tmp_path / "q.json").write_text(json.dumps(rows))
    rewards = ["--reward", "correctness", "--reward", "mine.py:bonus", "--reward-model", judge]
    weights = [part for weight in (2, 3, 0.5) for part in ("--reward-weight", weight)]
    assert cli(*TRAIN, "--dataset", "q.json", *rewards, *weights)[0] == 0
    for step in read_run("out").metrics():
        right, bonus, learned = (
            step[f"rewards/{name}/mean"] for name in ("correctness_reward", "bonus", "reward_model")
        )
        assert bonus == 1.5
        assert step["reward"] == pytest.approx(2 * right + 3 * bonus + learned / 2, abs=1e-4)


def test_a_reward_model_needs_only_prompts(cli, judge, tmp_path):
    (tmp_path / "prompts.txt").write_text("What is 2 plus 2?\n" * 4)
    assert cli(*TRAIN, "--dataset", "prompts.txt", "--reward-model", judge)[0] == 0
    assert list(read_run("out").samples()[0]["rewards"]) == ["reward_model"]


@pytest.mark.slow
def test_a_ready_made_sentiment_classifier():
    reward = load_reward_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    glad, sad, _ = reward(prompts=[""] * 3, completions=["A joy!", "How dreadful.", "so " * 2000])
    assert glad > 0 > sad
