"""Recording one real step of a GRPOTrainer, stage by stage, without changing what it does."""

import copy
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import TrainerCallback
from trl import GRPOTrainer

from course_utils.errors import CourseError, require_positive
from course_utils.training import trl_hooks

Values = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    name: str
    method: str  # the trainer's method that did it
    seconds: float  # not counting the stages inside it
    values: Values  # copies, on the CPU


@dataclass
class Trace:
    """The stages of one optimiser step, in the order in which they finished."""

    step: int
    stages: list[Stage] = field(default_factory=list)

    def every(self, name: str) -> list[Values]:
        """The values of each stage with this name: with accumulation there are several losses."""
        return [stage.values for stage in self.stages if stage.name == name]

    def __getitem__(self, name: str) -> Values:
        if not (found := self.every(name)):
            had = ", ".join(dict.fromkeys(stage.name for stage in self.stages))
            raise CourseError(
                f"Step {self.step} had no stage '{name}'. "
                + (f"It had: {had}." if had else "Training did not run that step.")
            )
        return found[0]


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {name: _copied(each) for name, each in value.items()}
    return [_copied(each) for each in value] if isinstance(value, list) else copy.copy(value)


def _whose_log_probs(trainer: Any, model: Any) -> str:
    if torch.is_grad_enabled():
        return "current"
    is_adapter_off = any(getattr(m, "disable_adapters", None) is True for m in model.modules())
    is_reference = is_adapter_off or getattr(model, "active_adapter", None) == "ref"
    return "reference" if is_reference or model is trainer.ref_model else "old"


def _readers(trainer: Any) -> dict[trl_hooks.Hook, Callable[[Values, Any], tuple[str, Values]]]:
    """For each method that is watched: from its arguments and result, a stage's name and values."""
    return {
        trl_hooks.TEMPLATE: lambda given, out: (
            "template",
            {"prompts": given["prompts"], "prompt_ids": out[0]},
        ),
        trl_hooks.ONE_TURN: lambda _, out: ("generation", {"completion_ids": out[0]}),
        trl_hooks.LOG_PROBS: lambda given, out: (
            _whose_log_probs(trainer, given["model"]),
            {"log_probs": out[0], "entropies": out[1]},
        ),
        trl_hooks.REWARDS: lambda given, out: (
            "rewards",
            {"completions": given["completions"], "scores": out},
        ),
        trl_hooks.ROLLOUTS: lambda given, out: (
            "advantages",
            {"rows": given["inputs"], **out},
        ),
        trl_hooks.MICRO_BATCH: lambda _, out: ("micro-batch", out),
        trl_hooks.LOSS: lambda _, out: ("loss", {"loss": out}),
        trl_hooks.ONE_PASS: lambda _, out: ("backward", {}),
    }


class _Tracer(TrainerCallback):
    def __init__(self, trainer: Any, trace: Trace) -> None:
        self.trainer, self.trace, self.is_on = trainer, trace, False
        self.accounted = self.update_started = 0.0

    def watching(self, method: str, read: Callable[[Values, Any], tuple[str, Values]]) -> Any:
        parameters = list(inspect.signature(getattr(GRPOTrainer, method)).parameters)[1:]

        def watched(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if not self.is_on:
                return original(*args, **kwargs)
            started, accounted = time.perf_counter(), self.accounted
            result = original(*args, **kwargs)
            name, values = read(dict(zip(parameters, args, strict=False)) | kwargs, result)
            self.record(name, method, started + self.accounted - accounted, values)
            return result

        return watched

    def record(self, name: str, method: str, started: float, values: Values) -> None:
        values = _copied(values)  # which also waits for a GPU to finish
        seconds = time.perf_counter() - started
        self.accounted += seconds
        self.trace.stages.append(Stage(name, method, seconds, values))

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.is_on = state.global_step + 1 == self.trace.step

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.update_started = time.perf_counter()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.is_on:
            norms = {
                name: weight.grad.norm().item()
                for name, weight in self.trainer.model.named_parameters()
                if weight.grad is not None
            }
            self.record("update", "optimizer.step", self.update_started, {"gradient_norms": norms})
        self.is_on = False


@contextmanager
def trace_step(trainer: Any, step: int = 1) -> Iterator[Trace]:
    """Record optimiser step number `step` of the training that runs inside the block.

    >>> with trace_step(trainer) as trace:
    ...     trainer.train()
    >>> trace["advantages"]["completion_mask"]
    """
    require_positive(step=step)
    if not isinstance(trainer, GRPOTrainer):
        raise CourseError(f"Only a GRPOTrainer can be traced, not a {type(trainer).__name__}.")
    tracer = _Tracer(trainer, Trace(step))
    with ExitStack() as stack:
        for hook, read in _readers(trainer).items():
            stack.enter_context(hook.wrapped(trainer, tracer.watching(hook.method, read)))
        trainer.add_callback(tracer)
        stack.callback(trainer.remove_callback, tracer)
        yield tracer.trace
