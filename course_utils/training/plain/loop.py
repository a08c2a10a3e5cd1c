"""The loop: sample, score, compare, update."""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from course_utils.algorithm import VARIANTS, group_advantages, total_rewards
from course_utils.data import Row
from course_utils.errors import CourseError
from course_utils.training.plain.gradient import accumulate_gradient, prepare
from course_utils.training.plain.rollouts import sample, score
from course_utils.training.plain.saves import Keeper, batch_metrics
from course_utils.training.plain.settings import (
    LoopSettings,
    as_rewards,
    as_rows,
    has_fresh_adapter,
    trained_weights,
)


def repeated_prompts(rows: list[Row], settings: LoopSettings) -> Iterator[list[Row]]:
    """Endless batches, with each prompt G times in a row. Reshuffled for every epoch."""
    size, rng = settings.prompts_per_batch, random.Random(settings.seed)
    while True:
        shuffled = rng.sample(rows, len(rows))
        for start in range(0, len(rows) - size + 1, size):
            chosen = shuffled[start : start + size]
            yield [row for row in chosen for _ in range(settings.num_generations)]


def learning_rate_at(step: int, settings: LoopSettings) -> float:
    """Up from 0 during the warm-up, then straight down to 0. Steps count from 0."""
    if step < settings.warmup_steps:
        return settings.learning_rate * step / settings.warmup_steps
    share_left = (settings.max_steps - step) / max(settings.max_steps - settings.warmup_steps, 1)
    return settings.learning_rate * share_left


def train_plain(
    model: Any,
    tokenizer: Any,
    prompts: Sequence[Any],
    rewards: Any,
    settings: LoopSettings | None = None,
    *,
    reference: Any = None,
    output_dir: str | Path | None = None,
    resume: bool = False,
    on_step: Callable[[dict[str, float]], object] | None = None,
) -> list[dict[str, float]]:
    """Train `model` in place, and return a log entry for each step. See docs/algorithm.md."""
    settings = settings or LoopSettings()
    rows, keeper = as_rows(prompts, settings), Keeper(output_dir, settings, resume)
    functions, weights = as_rewards(rewards, rows[0], settings), trained_weights(model)
    mix = torch.tensor(settings.reward_weights or [1.0] * len(functions), device=model.device)
    if settings.beta and reference is None and not has_fresh_adapter(model):
        reference = copy.deepcopy(model)  # a fresh adapter needs only to be switched off
    for each in filter(None, [model, reference]):
        each.eval()  # no dropout, so the policy that samples is the one that is trained
    optimizer = torch.optim.AdamW(weights, weight_decay=0.0)
    size, scale = settings.num_generations, VARIANTS[settings.variant].scale
    torch.manual_seed(settings.seed)
    done = keeper.begin(model, optimizer, rows, functions)  # 0 steps, unless a run is resumed
    batches = islice(repeated_prompts(rows, settings), done // settings.num_iterations, None)

    for step in range(done, settings.max_steps):
        if step % settings.num_iterations == 0:
            batch_rows = next(batches)
            batch = sample(model, tokenizer, batch_rows, settings)  # 1. sample
            scores = score(functions, tokenizer, batch_rows, batch)  # 2. score
            totals = total_rewards(scores, mix)
            advantages = group_advantages(totals, size, scale)  # 3. compare
            experience = prepare(model, reference, batch, advantages, settings)
            metrics = batch_metrics(functions, scores, totals, advantages, batch.mask, size)

        optimizer.zero_grad(set_to_none=False)  # 4. update
        losses = accumulate_gradient(model, experience, settings)
        norm = torch.nn.utils.clip_grad_norm_(weights, settings.max_grad_norm or torch.inf)
        if not norm.isfinite():
            raise CourseError(f"Step {step + 1}'s gradient is {norm}. Lower the learning rate.")
        rate = optimizer.param_groups[0]["lr"] = learning_rate_at(step, settings)
        optimizer.step()

        entry = {"step": step + 1, **metrics, **losses, "grad_norm": norm.item()}
        keeper.keep(entry | {"learning_rate": rate}, model, tokenizer)
        if on_step:
            on_step(keeper.history[-1])
    return keeper.history
