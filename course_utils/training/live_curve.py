"""Showing a run while it trains: a live curve in a notebook, and a line a step elsewhere."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any

from transformers import PrinterCallback, TrainerCallback
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK

from course_utils._console import duration, in_notebook, notify
from course_utils.display.progress import progress
from course_utils.runs import Run
from course_utils.training.trl_hooks import latest_samples

_SECONDS_BETWEEN_DRAWINGS = 5


def _is_mixed(group: list[dict[str, Any]]) -> bool:
    return any(sample["advantage"] for sample in group)


class LiveRewardCurve(TrainerCallback):
    """A callback that shows the reward as it trains, in place of the trainer's own printing.

    Use it as `LiveRewardCurve.attach(trainer)`.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._displays: list[Any] = []
        self._started = self._drawn = 0.0
        self._recent: deque[tuple[int, float]] = deque(maxlen=20)  # steps, and when they ended

    @classmethod
    def attach(cls, trainer: Any) -> None:
        """Have this trainer show its reward as it trains."""
        for printer in (PrinterCallback, DEFAULT_PROGRESS_CALLBACK, cls):
            trainer.remove_callback(printer)
        trainer.add_callback(curve := cls(trainer))
        state = trainer.state
        metrics = [log for log in state.log_history if "reward" in log]
        if in_notebook() and metrics and state.global_step >= state.max_steps:
            # Running its cell again has cleared the finished curve.
            curve._draw(metrics, f"Step {state.global_step} of {state.max_steps}")

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        """Start the clock by which the time that is left is estimated."""
        args, state = self._trainer.args, self._trainer.state
        self._started = time.monotonic()
        self._recent.clear()
        self._recent.append((state.global_step, self._started))
        if state.is_world_process_zero and not in_notebook():
            notify(f"Training for {state.max_steps} steps, at a rate of {args.learning_rate:g}.")

    def _seconds_left(self, state: Any, now: float) -> float:
        """Estimate the time left from the latest steps, since replies grow or shrink in a run."""
        step, then = self._recent[0]
        self._recent.append((state.global_step, now))
        pace = (now - then) / max(state.global_step - step, 1)
        return pace * (state.max_steps - state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        """Draw the curve again, or outside a notebook print a line for this step."""
        if not state.is_world_process_zero or "reward" not in logs:
            return
        now, is_last = time.monotonic(), state.global_step >= state.max_steps
        minutes = (now - self._started) / 60
        status = f"Step {state.global_step} of {state.max_steps}, {minutes:.1f} min"
        if not is_last:
            status += f", about {duration(self._seconds_left(state, now))} left"
        tied = f"{logs.get('frac_reward_zero_std') or 0:.0%} of groups tied"
        if not in_notebook():
            length = logs["completions/mean_length"]
            reward = "not scored" if logs["reward"] is None else f"reward {logs['reward']:.2f}"
            print(f"{status}: {reward}, {length:.0f} tokens, {tied}", file=sys.stderr)
        elif is_last or now - self._drawn > _SECONDS_BETWEEN_DRAWINGS:
            title = status if is_last else f"{status}; {tied}"
            self._draw([log for log in state.log_history if "reward" in log], title)
            self._drawn = time.monotonic()

    def _draw(self, metrics: list[dict[str, Any]], status: str) -> None:
        from IPython.display import display

        from course_utils.display import group_table, reward_curve

        groups = groupby(latest_samples(self._trainer), key=itemgetter("prompt"))
        # A tied group shows nothing of how the model learns, so one is shown only if all tie.
        group = max((list(each) for _, each in groups), key=_is_mixed, default=[])
        views = [
            reward_curve(metrics, total_steps=self._trainer.state.max_steps, title=status),
            group_table(group[: self._trainer.num_generations]),
        ]
        if not self._displays:
            self._displays = [display(view, display_id=True) for view in views]
        for shown, view in zip(self._displays, views, strict=True):
            shown.update(view)


class HeldOutScores(TrainerCallback):
    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if state.is_world_process_zero and logs.get("eval_reward") is not None:
            notify(f"Held out, after step {state.global_step}: reward {logs['eval_reward']:.3f}")


class _Progress(TrainerCallback):
    def __init__(self, advance: Callable[[int], None]) -> None:
        self.advance = advance

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.advance(state.global_step)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.advance(1)


def train_behind_a_bar(trainer: Any, label: str, steps: int) -> None:
    """Train with a progress bar that leaves nothing on the page, in place of a live curve."""
    with progress(label, steps) as advance:
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_Progress(advance))
        trainer.train()


@contextmanager
def wandb_run(run: Run, is_main_process: bool) -> Iterator[None]:
    """Open and close a run in Weights & Biases. The Trainer would never close one of its own."""
    profile = run.profile
    if not (profile.use_wandb and is_main_process):
        yield
        return
    import wandb

    with wandb.init(
        project=profile.wandb_project or os.environ.get("WANDB_PROJECT", "grpo-course"),
        name=profile.wandb_run_name or run.folder.name,
        dir=os.environ.get("WANDB_DIR", run.folder),
        config={"profile": profile.model_dump(mode="json")},
    ):
        yield
