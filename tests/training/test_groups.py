"""Dynamic sampling and the curriculum."""

import shutil
from pathlib import Path

import pytest
import torch
from trl import GRPOTrainer

from course_utils import CourseError
from course_utils.tasks import Task
from course_utils.training import (
    check_trainer,
    redraw_tied_groups,
    shrink_groups,
    trace_step,
    train,
)
from tests.small_models import small_model
from tests.training.rollouts import build
from tests.training.test_resuming import assert_same_run

ROWS = [{"question": f"What is {n % 7} plus {n}?", "level": n % 3} for n in range(30)]


def by_level(level, completion_ids, **_):
    """Level 0 is always passed, 2 never, and 1 half of the time."""
    return [float([1, place % 2, 0][each]) for place, each in enumerate(level)]


TASK = Task(lambda _: ROWS, rewards=by_level)


@pytest.mark.parametrize("trainer", ["fast", "stock"])
def test_tied_groups_are_redrawn_and_still_count_in_the_logged_reward(trainer):
    run = train(
        "tiny", task=TASK, max_steps=2, dynamic_sampling=20, trainer=trainer, max_new_tokens=4
    )
    assert all(sample["advantage"] for sample in run.samples()) and len(run.samples()) == 64
    assert all(entry["groups_drawn"] > 4 for entry in run.metrics())
    assert any(entry["reward"] != 0.5 for entry in run.metrics())


def test_it_gives_up_after_its_redraws():
    task = Task(lambda _: ROWS[::3], rewards=by_level)
    (entry,) = train("tiny", task=task, max_steps=1, dynamic_sampling=2).metrics()
    assert (entry["groups_drawn"], entry["frac_reward_zero_std"]) == (12, 1)


def test_each_kept_completion_keeps_its_own_prompt_and_reward(tiny, tmp_path):
    def reward(question, completion_ids, **_):
        return [q % 2 * (q + sum(ids) % 7) for q, ids in zip(question, completion_ids, strict=True)]

    trainer = build(
        GRPOTrainer,
        *small_model("llama", tiny),
        tmp_path,
        rewards=reward,
        max_steps=1,
        scale_rewards="none",
    )
    redraw_tied_groups(trainer, 10)
    with trace_step(trainer) as trace:
        trainer.train()
    batch = trace["advantages"]
    texts = trainer.processing_class.batch_decode(batch["prompt_ids"])
    questions = [1 if "Ava" in text else 3 if "Find" in text else 0 for text in texts]
    ids = (batch["completion_ids"] * batch["completion_mask"]).tolist()
    rewards = torch.tensor(reward(questions, ids), dtype=torch.float32).view(4, 4)
    assert 0 not in questions
    torch.testing.assert_close(
        (rewards - rewards.mean(1, keepdim=True)).flatten(), batch["advantages"]
    )


def test_the_curriculum_moves_to_the_level_that_is_passed_half_the_time():
    run = train(
        "tiny",
        task=TASK,
        max_steps=20,
        curriculum=True,
        num_generations=2,
        batch_size=8,
        max_new_tokens=1,
    )
    last = run.metrics()[-1]
    assert last["pass_rate/0"] > 0.9 > last["pass_rate/1"] == 0.5 > 0.1 > last["pass_rate/2"]
    tied = [entry["frac_reward_zero_std"] for entry in run.metrics()[-8:]]
    assert sum(tied) / 8 < 0.45  # two in three, with no curriculum
    with pytest.raises(CourseError, match="needs a 'level' column"):
        train("tiny", curriculum=True)


def test_both_resume_exactly():
    settings = {"curriculum": True, "dynamic_sampling": 1, "group_size_stages": {6: 4}}
    run = train("tiny", task=TASK, max_steps=8, save_steps=4, max_new_tokens=4, **settings)
    shutil.copytree(run.folder, "out", ignore=shutil.ignore_patterns("final*", "*-8"))
    assert_same_run(train(output_dir=Path("out"), resume=True), run)


def test_the_helpers_may_be_called_in_any_order(tiny, tmp_path):
    def reward(question, completion_ids, **_):
        return [q % 2 * (sum(ids) % 7) for q, ids in zip(question, completion_ids, strict=True)]

    def weights_after(helpers):
        trainer = build(GRPOTrainer, *small_model("llama", tiny), tmp_path, fixed=False)
        trainer.reward_funcs = [reward]
        for helper in helpers:
            helper(trainer)
        trainer.train()
        assert trainer.state.log_history[0]["group_size"] == 2
        return torch.cat([w.flatten() for w in trainer.model.parameters() if w.requires_grad])

    helpers = [check_trainer, redraw_tied_groups, lambda trainer: shrink_groups(trainer, {0: 2})]
    assert torch.equal(weights_after(helpers), weights_after(helpers[::-1]))
