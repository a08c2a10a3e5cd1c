"""Stopping a run that has collapsed, and keeping what it was before that."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from scipy.stats import binom
from transformers import TrainerCallback

from course_utils.errors import CourseError
from course_utils.runs import Run
from course_utils.runs.checkpoints import checkpoints_in, is_whole

Entry = dict[str, Any]
_TIED = "frac_reward_zero_std"
_WINDOW = 5  # logged steps, over which the best level of the reward is taken
_GOOD, _GONE = 0.8, 0.5  # shares of that level
_FEWEST = 3  # steps with every group tied, and mixed groups before them
_BY_CHANCE = 1e-5


def _shares_of_the_best(log: Sequence[Entry]) -> list[float]:
    """Each reward as a share of the run's best level. A negative low counts as the zero."""
    floor = min(0, *(entry["reward"] for entry in log))
    heights = [entry["reward"] - floor for entry in log]
    best = max(fmean(heights[max(end - _WINDOW, 0) : end]) for end in range(1, len(log) + 1))
    return [height / best if best else 1.0 for height in heights]


def dead_steps(log: Sequence[Entry], groups_in_a_step: int) -> int:
    """Count the logged steps for which the run has been collapsed, which is 0 if it has not.

    In those the reward is gone, and in the latest of them every group ties. So few groups must be
    mixed that a run which was still as it had been before would hardly ever have that by chance.
    """
    shares, dead = _shares_of_the_best(log), 0
    while dead < len(log) and shares[-1 - dead] < _GONE:
        dead += 1
    if dead < _FEWEST or any(entry[_TIED] < 1 for entry in log[-_FEWEST:]):
        return 0
    mixed = [(1 - entry[_TIED]) * groups_in_a_step for entry in log]
    before, since = mixed[:-dead], mixed[-dead:]
    if sum(before) < _FEWEST:  # it never had a healthy start
        return 0
    usual_share = sum(before) / (len(before) * groups_in_a_step + 2)  # low, if there were few
    chance = binom.cdf(round(sum(since)), dead * groups_in_a_step, usual_share)
    return dead if chance < _BY_CHANCE else 0


def _scored_steps(state: Any) -> list[Entry]:
    return [
        entry
        for entry in state.log_history
        if entry.get("reward") is not None and math.isfinite(entry["reward"]) and _TIED in entry
    ]


class CollapseGuard(TrainerCallback):
    """A callback that stops a collapsed run, whose tied groups leave no gradient to recover by.

    While the reward is down, no old checkpoint is deleted. An adapter is small, so the last one
    that sampled a good batch is also held in memory, and saved if the run collapses.
    """

    def __init__(self, trainer: Any, run: Run) -> None:
        self.trainer, self.run, self.checkpoints_kept = trainer, run, trainer.args.save_total_limit
        is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        is_small = bool(run.profile.lora_rank) and not is_sharded
        self.adapter = [w for w in trainer.model.parameters() if w.requires_grad and is_small]
        self.sampled_by: list[torch.Tensor] = []
        self.last_good: tuple[int, list[torch.Tensor]] | None = None

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.sampled_by = [weight.detach().to("cpu", copy=True) for weight in self.adapter]

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if "reward" not in logs or not (log := _scored_steps(state)):
            return
        share = _shares_of_the_best(log)[-1]
        args.save_total_limit = None if share < _GONE else self.checkpoints_kept
        if share >= _GOOD and log[-1][_TIED] < 1 and self.adapter:
            self.last_good = state.global_step - 1, self.sampled_by
        if dead := dead_steps(log, args.generation_batch_size // args.num_generations):
            best = max(entry["reward"] for entry in log[:-dead])
            since = fmean(entry["reward"] for entry in log[-dead:])
            raise CourseError(
                f"The run has collapsed, so it stopped after step {state.global_step}. The reward "
                f"had reached {best:.2g}, and since step {log[-dead]['step']} it has been "
                f"{since:.2g}. Now every group ties, so nothing can be learnt. The usual cause is "
                f"too high a learning rate, and it was {args.learning_rate:g}. "
                f"{self._keep_what_was_good(log)}"
            )

    def _keep_what_was_good(self, log: Sequence[Entry]) -> str:
        """Save the last good adapter, if there is one, and say where to go on from."""
        run, lower = self.run, f"--learning-rate {self.trainer.args.learning_rate / 5:.2g}"
        if self.last_good:
            step, values = self.last_good
            for weight, value in zip(self.adapter, values, strict=True):
                weight.data.copy_(value)
            self.trainer.run_keeper.save_model(run.last_good_model, replace=True, step=step)
        shares = zip(log, _shares_of_the_best(log), strict=True)
        good_until = max(entry["step"] for entry, share in shares if share >= _GOOD)
        kept = [
            path
            for step, path in checkpoints_in(run.folder).items()
            if step < good_until and is_whole(path, self.trainer.args.world_size)
        ]
        if run.last_good_model.exists():
            kept.append(run.last_good_model)
        if not kept:
            return f"No checkpoint is from before the fall, so start again with {lower}."
        return f"The last good model is kept: go on with --from {kept[-1]} {lower}."
