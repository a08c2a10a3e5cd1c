"""Holding a trainer's rewards to the rubric's rules while it trains."""

import asyncio
import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from accelerate.utils import gather_object

from course_utils.rewards.rubric import Reward, RewardError, guarded, is_async, unique_names
from course_utils.training import trl_hooks

_MOST_UNSCORED_BATCHES = 3


class _RewardGuard:
    """Holds a trainer's rewards to the rubric's rules, and keeps track of what goes unscored."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.unscored_in_a_row = trainer, 0
        self.fault: RewardError | None = None
        self.missing = torch.empty(0, 0, dtype=torch.bool)  # [completion, reward]
        trainer.reward_func_names = unique_names(trainer.reward_func_names)
        self.unguarded = dict(zip(trainer.reward_func_names, trainer.reward_funcs, strict=True))
        trainer.reward_funcs = [
            reward if isinstance(reward, torch.nn.Module) else self.noting_faults(reward, name)
            for reward, name in zip(trainer.reward_funcs, trainer.reward_func_names, strict=True)
        ]
        trl_hooks.REWARDS.wrap(trainer, self.calculate, trl_hooks.Part.GUARDS)
        trl_hooks.ROLLOUTS.wrap(trainer, self.logging_the_gaps, trl_hooks.Part.GUARDS)

    def noting_faults(self, reward: Reward, name: str) -> Reward:
        """Hold a fault back until TRL has gathered the scores, or other ranks would hang."""
        call = guarded(reward, name)

        def plain(**arguments: Any) -> list[Any]:
            try:
                return call(**arguments)
            except RewardError as fault:
                self.fault = self.fault or fault
                return [0.0] * len(arguments["completions"])

        async def beside_others(**arguments: Any) -> list[Any]:
            return await asyncio.to_thread(plain, **arguments)

        return wraps(reward)(beside_others if is_async(reward) else plain)

    def calculate(self, original: Callable[..., Any], *arguments: Any) -> Any:
        self.fault, trl_log = None, logging.getLogger("trl.trainer.grpo_trainer")
        trl_log.addFilter(_is_not_about_none)
        try:
            scores = original(*arguments)
        finally:
            trl_log.removeFilter(_is_not_about_none)
        if faults := list(filter(None, gather_object([self.fault and str(self.fault)]))):
            raise self.fault or RewardError(faults[0])
        self.missing = scores.isnan()
        self.count_unscored(self.missing)
        return _with_gaps_filled(scores, self.group_size())

    def logging_the_gaps(self, original: Callable[..., Any], *arguments: Any) -> Any:
        """Has the samples show a missing score as missing, and not as what stood in for it."""
        batch = original(*arguments)
        for row, reward in self.missing.nonzero().tolist():
            name = self.trainer.reward_func_names[reward]
            trl_hooks.unscore_sample(self.trainer, name, row - len(self.missing))
        return batch

    def group_size(self) -> int:
        trainer = self.trainer
        return trainer.num_generations if trainer.model.training else trainer.num_generations_eval

    def count_unscored(self, missing: torch.Tensor) -> None:
        """Log what was not scored. `missing` is [completion, reward], over all processes."""
        trainer, names = self.trainer, self.trainer.reward_func_names
        for name, count in zip(names, missing.sum(0).tolist(), strict=True):
            trl_hooks.metric(trainer, f"rewards/{name}/unscored").append(count)
        if trainer.model.training:
            self.unscored_in_a_row = self.unscored_in_a_row + 1 if missing.all() else 0
        if self.unscored_in_a_row >= _MOST_UNSCORED_BATCHES:
            self.unscored_in_a_row = 0
            raise RewardError(
                f"Nothing has been scored for {_MOST_UNSCORED_BATCHES} batches: {', '.join(names)} "
                "gave only None or NaN, so there is nothing to learn from. Find out why."
            )


def _with_gaps_filled(scores: torch.Tensor, group_size: int) -> torch.Tensor:
    """Gives a reply that one reward did not score its group's mean of that reward.

    TRL would count it as 0, which moves the reply up or down. One with no score at all stays so,
    and TRL leaves it out.
    """
    groups = scores.view(-1, group_size, scores.size(1))
    is_gap = groups.isnan() & ~groups.isnan().all(2, keepdim=True)
    return torch.where(is_gap, groups.nanmean(1, keepdim=True), groups).view_as(scores)


def _is_not_about_none(record: logging.LogRecord) -> bool:
    """TRL would print a whole row at every step, where we count them."""
    return "All reward functions returned None" not in record.getMessage()


def guard_rewards(trainer: Any) -> None:
    if not hasattr(trainer, "reward_guard"):
        trainer.reward_guard = _RewardGuard(trainer)
