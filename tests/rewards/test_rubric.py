"""The rubric beside live TRL, and the one policy for a reward that goes wrong."""

import asyncio
import json
import threading
from functools import partial
from pathlib import Path
from urllib.error import HTTPError

import numpy as np
import pytest
import torch
from datasets import Dataset
from trl import GRPOTrainer

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.models import load_policy
from course_utils.models.sampler import as_reply
from course_utils.profiles import load_profile
from course_utils.rewards import Reply, Rubric, audit, completion_text, finished_only
from course_utils.rewards import rubric as rubric_module
from course_utils.runs.checkpoints import is_whole
from course_utils.tasks import Task
from course_utils.training import LoopSettings, grpo_config, trace_step, train, train_plain
from tests.training.test_resuming import assert_same_run

ROWS = [{"prompt": f"What is {n} plus 2?", "bonus": n} for n in range(4)]
REPLIES = [Reply(str(n), [n, 1], False) for n in range(4)]


def characters(completions, bonus, **_):
    return [len(completion_text(c)) + b for c, b in zip(completions, bonus, strict=True)]


async def tokens(completion_ids, **_):
    await asyncio.sleep(0)
    return [sum(ids) % 11 for ids in completion_ids]


def sometimes(completion_ids, every=2, **_):
    return [None if place % every else len(ids) for place, ids in enumerate(completion_ids)]


@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize(
    ("rewards", "weights"),
    [
        ([characters], None),
        ([tokens], None),
        ([characters, tokens, sometimes], [0.5, -2, 3]),
        ([sometimes, partial(sometimes, every=3)], [1, 4]),
    ],
)
def test_the_totals_are_live_trls(rewards, weights, is_chat):
    rows = Task(ROWS, rewards=[]).load() if is_chat else ROWS
    settings = {"reward_weights": weights, "scale_rewards": "none"}
    profile = load_profile("tiny", max_steps=1, device="cpu", grpo=settings)
    model, tokenizer = load_policy(profile)
    trainer = GRPOTrainer(
        model, list(rewards), grpo_config(profile, "out"), Dataset.from_list(rows)
    )
    with trace_step(trainer) as trace:
        trainer.train()
    asked = trace["advantages"]["rows"]
    drawn = zip(
        asked, trace["template"]["prompt_ids"], trace["generation"]["completion_ids"], strict=True
    )
    replies = [as_reply(tokenizer, row["prompt"], prompt, ids, [1]) for row, prompt, ids in drawn]
    assert [reply.completion for reply in replies] == trace["rewards"]["completions"]

    rubric = Rubric(rewards, weights)
    totals = torch.tensor(np.array(rubric.totals(rubric.score(asked, replies)), dtype="float32"))
    assert totals.nanmean() == pytest.approx(trainer.state.log_history[0]["reward"], rel=1e-5)
    centred = totals.view(4, 8) - totals.view(4, 8).nanmean(1, keepdim=True)
    torch.testing.assert_close(centred.nan_to_num().flatten(), trace["advantages"]["advantages"])


FAULTS = {
    "short_list": ("[1.0]", "one score for each"),
    "bare_number": ("1.0", "one score for each"),
    "no_return": ("None", "one score for each"),
    "text": ("['1'] * len(completions)", "'1', not a number"),
    "infinite": ("[1e39] * len(completions)", "None means not scored"),
    "raises": ("[1 / 0 for _ in completions]", "ZeroDivisionError"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_every_caller_names_the_reward_its_line_and_the_row(name, cli):
    returned, cause = FAULTS[name]
    Path("mine.py").write_text(f"def {name}(completions, **_):\n    return {returned}\n")
    for command in ("train --profile tiny --reward", "evaluate tiny --limit 2 --reward", "audit"):
        status, out, err = cli(*command.split(), f"mine.py:{name}")
        said = " ".join((out + err).split())
        assert status == 1 and name in said and cause in said and "mine.py, line " in said
        assert command == "audit" or "with the reply" in said


def test_the_row_that_raises_is_found():
    def inverse(bonus, **_):
        return [1 / (each - 2) for each in bonus]

    with pytest.raises(CourseError, match=r"`return \[1 / .*on the row 'What is 2 plus 2\?'"):
        Rubric(inverse).score(ROWS, REPLIES)


@pytest.mark.parametrize("shape", [np.array, torch.tensor, tuple, iter])
def test_any_sequence_of_numbers_will_do(shape):
    scores = Rubric({"a": lambda **_: shape([1, 0.5, float("nan"), True])}).score(ROWS, REPLIES)
    assert scores == {"a": [1, 0.5, None, 1]}


@pytest.mark.parametrize("failing_step", [3, 4])  # 4 is the first step of an epoch
def test_a_failure_saves_a_checkpoint_and_resuming_is_exact(failing_step):
    broken = set()

    def fragile(completion_ids, trainer_state, **_):
        assert trainer_state.global_step + 1 not in broken
        return [sum(ids) % 5 for ids in completion_ids]

    task = Task(lambda split: [f"What is {n} plus 2?" for n in range(6)], rewards=fragile)
    settings = {"task": task, "batch_size": 2, "max_steps": 8}
    unbroken = train("tiny", **settings)
    broken.add(failing_step)
    with pytest.raises(CourseError, match=f"fragile failed.*checkpoint-{failing_step - 1} is kept"):
        train("tiny", output_dir="out", **settings)
    broken.clear()
    assert_same_run(train(output_dir="out", resume=True), unbroken)


def test_two_rewards_never_share_a_name():
    def paying(amount):
        return lambda completions, **_: [amount] * len(completions)

    run = train("tiny", task=Task("arithmetic", rewards=[paying(1), paying(0)]), max_steps=1)
    assert run.samples()[0]["rewards"] == {"<lambda>": 1, "<lambda>_2": 0}
    assert run.metrics()[0]["rewards/<lambda>_2/mean"] == 0


def unscored_at(*steps):
    def judge(completion_ids, trainer_state, **_):
        return [None if trainer_state.global_step + 1 in steps else sum(i) for i in completion_ids]

    return Task("arithmetic", rewards=judge)


def test_an_unscored_batch_is_counted_and_written_as_null(capsys, warned):
    run = train("tiny", task=unscored_at(2, 3), max_steps=4)
    assert [entry["rewards/judge/unscored"] for entry in run.metrics()] == [0, 32, 32, 0]
    assert run.metrics()[1]["reward"] is run.samples()[32]["rewards"]["judge"] is None
    json.dumps([run.metrics(), run.samples()], allow_nan=False)
    assert "not scored" in capsys.readouterr().err and not warned.text


def test_nothing_scored_for_several_steps_stops_with_a_checkpoint():
    with pytest.raises(CourseError, match=r"Nothing has been scored.*judge.*checkpoint-3 is kept"):
        train("tiny", task=unscored_at(2, 3, 4), output_dir="out")
    assert is_whole(Path("out/checkpoint-3"))


def test_a_reply_that_one_reward_leaves_out_is_moved_neither_up_nor_down():
    def penalty(completions, **_):
        return [None if row % 8 == 0 else -5.0 for row in range(len(completions))]

    def steady(completions, **_):
        return [1.0] * len(completions)

    samples = train(
        "tiny", task=Task("arithmetic", rewards=[steady, penalty]), max_steps=1
    ).samples()
    assert [sample["rewards"]["penalty"] for sample in samples[:2]] == [None, -5.0]
    assert not any(sample["advantage"] for sample in samples)


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (ConnectionResetError("reset"), 4),
        (HTTPError("", 503, "Busy", {}, None), 4),
        (HTTPError("", 401, "No key", {}, None), 1),
    ],
    ids=repr,
)
def test_a_remote_reward_is_tried_again_if_its_fault_may_pass(monkeypatch, error, tries):
    monkeypatch.setattr(rubric_module, "RETRY_WAITS", (0, 0, 0))

    def failing(times):
        errors = [error] * times

        def remote(completions, **_):
            if errors:
                raise errors.pop()
            return [1] * len(completions)

        return Rubric(remote)

    assert failing(tries - 1).score(ROWS, REPLIES) == {"remote": [1] * 4}
    with pytest.raises(CourseError, match=str(error)):
        failing(tries).score(ROWS, REPLIES)


def test_a_call_that_hangs_gets_a_notice(monkeypatch):
    said, was_told = [], threading.Event()
    monkeypatch.setattr(rubric_module, "PATIENCE", 0.05)
    monkeypatch.setattr(rubric_module, "notify", lambda text: said.append(text) or was_told.set())

    def stuck(**_):
        return [was_told.wait(60)] * 4

    assert Rubric(stuck).score(ROWS, REPLIES) == {"stuck": [1] * 4}
    assert "stuck has not returned" in said[0] and "test_rubric.py" in said[0]


def test_an_async_reward_works_everywhere():
    gated = finished_only(tokens, [1])
    cut_off = [Reply("", [5, 1], False), Reply("", [5], True)]
    assert Rubric(gated).score(ROWS[:2], cut_off) == {"tokens": [6, 0]}
    assert (
        train("tiny", task=Task("arithmetic", rewards=gated), max_steps=1).metrics()[0]["reward"]
        > 0
    )
    settings = LoopSettings(max_steps=1, max_new_tokens=8)
    assert train_plain(*load_policy(load_profile("tiny")), ROWS, tokens, settings)[0]["reward"] > 0
    assert evaluate("tiny", limit=8, rewards=gated).model.mean_reward > 0
    assert any(trial.total for trial in audit(tokens).groups[0])
