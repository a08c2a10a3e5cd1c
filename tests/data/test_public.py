import json
import re

import datasets
import pytest

from course_utils import CourseError
from course_utils.data import load_rows
from course_utils.evaluation import evaluate
from course_utils.export import merge
from course_utils.rewards import is_correct
from course_utils.training import train


def test_every_gsm8k_gold_answer_is_read(gsm8k):
    splits = [load_rows("gsm8k", split) for split in ("train", "validation", "test")]
    assert [len(rows) for rows in splits] == [6973, 500, 1319]
    rows = [row for rows in splits for row in rows]
    for row, record in zip(rows, gsm8k, strict=True):
        assert row["answer"] == re.sub(r"[^-\d]", "", record["answer"].splitlines()[-1])
        assert is_correct(record["answer"], row["answer"], strict=True)
        assert not is_correct(record["answer"], int(row["answer"]) + 1)
    golds = [int(row["answer"]) for row in rows]
    assert (sum(gold < 0 for gold in golds), golds.count(0)) == (5, 1)
    assert len({row["prompt"][0]["content"] for row in rows}) == 8792


@pytest.mark.slow
def test_the_real_model_trains_merges_and_is_scored_on_gsm8k(gsm8k):
    run = train("cpu", dataset="gsm8k", max_steps=2)
    result = evaluate(merge(run.folder, "merged"), baseline="base", limit=4, max_new_tokens=32)
    assert len(run.metrics()) == 2
    asked = {answer.question for answer in result.model.answers}
    assert len(asked) == 4 and asked <= {record["question"].strip() for record in gsm8k[7473:]}


def test_tldr_rows(tmp_path, monkeypatch):
    (tmp_path / "tldr").mkdir()
    record = {
        "prompt": "POST: My cat sat on my keys all day.\n\nTL;DR:",
        "completion": " Cat, keys.",
    }
    (tmp_path / "tldr" / "train.jsonl").write_text(json.dumps(record) + "\n")
    monkeypatch.setenv("GRPO_COURSE_DATA", str(tmp_path))
    prompt = [{"role": "user", "content": record["prompt"]}]
    assert load_rows("tldr") == [{"prompt": prompt, "answer": "Cat, keys."}]


def test_unreachable_data_is_an_error_not_a_swap(tmp_path, monkeypatch):
    monkeypatch.delenv("GRPO_COURSE_DATA", raising=False)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    with pytest.raises(CourseError, match=r"Cannot download trl-lib/tldr.*GRPO_COURSE_DATA"):
        load_rows("tldr")
