"""Three things that TRL keeps fixed, made to change during a run: β, the reference, the group."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors.torch import load_model, save_model
from transformers import TrainerCallback

from course_utils.errors import CourseError, require_positive
from course_utils.training import trl_hooks
from course_utils.training.setting_checks import require_valid_stages


def _miss(kl: float, target: float) -> float:
    """Return log(kl / target), bounded so that neither a spike nor a KL of 0 throws β far."""
    return min(max(math.log(max(kl, 1e-12) / target), -1.0), 3.0) if math.isfinite(kl) else 3.0


def steered_beta(beta: float, kl: float, last_kl: float, target: float, rate: float = 0.1) -> float:
    """Raise β while the KL is over its target, and lower it while it is under."""
    miss, last_miss = _miss(kl, target), _miss(last_kl, target)  # log(kl / target), within bounds
    brake = miss - last_miss  # react to a climb at once, or the KL would overshoot
    return beta * math.exp(rate * miss + brake)


class _Steering(TrainerCallback):
    def __init__(self, trainer: Any, target: float, rate: float) -> None:
        self.trainer, self.target, self.rate = trainer, target, rate
        self.lowest, self.highest = min(1e-4, trainer.beta), max(100.0, trainer.beta)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The trainer's state goes into each checkpoint, so steering survives resuming.
        kept = state.stateful_callbacks.setdefault("steer_kl", {"beta": args.beta, "kl": 0.0})
        self.trainer.beta = kept["beta"]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer, kept = self.trainer, state.stateful_callbacks["steer_kl"]
        trl_hooks.metric(trainer, "beta").append(trainer.beta)
        passes = trainer.current_gradient_accumulation_steps
        latest = fmean(trl_hooks.metric(trainer, "kl")[-passes:])  # all ranks'
        kl = 0.7 * kept["kl"] + 0.3 * (latest if latest < 100 * self.target else 100 * self.target)
        beta = steered_beta(trainer.beta, kl, kept["kl"], self.target, self.rate)
        trainer.beta = min(max(beta, self.lowest), self.highest)
        kept.update(beta=trainer.beta, kl=kl)


def steer_kl(trainer: Any, target: float, *, rate: float = 0.1) -> None:
    """Steer β towards a target KL. It starts at the config's, and is logged as `beta`."""
    require_positive(target=target, rate=rate)
    if not trainer.beta > 0:
        raise CourseError("With beta=0 the KL is not measured. Start it above 0, such as 0.04.")
    trainer.add_callback(_Steering(trainer, target, rate))


_ADAPTER = "ref"  # TRL takes an adapter of this name as the reference
_FILE = "reference.safetensors"


@torch.no_grad()
def _copy_policy(trainer: Any) -> None:
    policy = trainer.accelerator.unwrap_model(trainer.model)
    if trainer.ref_model is not None:
        trainer.accelerator.unwrap_model(trainer.ref_model).load_state_dict(policy.state_dict())
        return
    for name, weight in policy.named_parameters():
        if "default" in (parts := name.split(".")):
            twin = ".".join(_ADAPTER if part == "default" else part for part in parts)
            policy.get_parameter(twin).copy_(weight)


def _keep_in_checkpoints(trainer: Any) -> None:
    """Save and load a whole reference model with each checkpoint. PEFT does so for an adapter."""
    reference = trainer.accelerator.unwrap_model(trainer.ref_model)

    def save(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        folder = Path(trainer.args.output_dir) / f"checkpoint-{trainer.state.global_step}"
        if trainer.args.should_save:
            folder.mkdir(parents=True, exist_ok=True)
            save_model(reference, str(folder / _FILE))
        original(*args, **kwargs)

    def load(original: Callable[..., Any], checkpoint: str, *args: Any) -> None:
        original(checkpoint, *args)
        load_model(reference, Path(checkpoint) / _FILE)

    trl_hooks.SAVE.wrap(trainer, save, trl_hooks.Part.REFERENCE)
    trl_hooks.LOAD.wrap(trainer, load, trl_hooks.Part.REFERENCE)


class _Refresh(TrainerCallback):
    def __init__(self, trainer: Any, every: int) -> None:
        self.trainer, self.every = trainer, every

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self.every == 0:
            _copy_policy(self.trainer)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        if self.trainer.ref_model is None:  # so that the result holds one adapter
            self.trainer.accelerator.unwrap_model(self.trainer.model).delete_adapter(_ADAPTER)


def refresh_reference(trainer: Any, every: int) -> None:
    """Make the policy the new reference, every so many steps."""
    require_positive(every=every)
    if not trainer.beta:
        raise CourseError("With beta=0 there is no reference to refresh. Set it above 0.")
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise CourseError(
            "Refreshing does not cover FSDP or DeepSpeed. Use DDP, or for a full fine-tune "
            "TRL's own sync_ref_model."
        )
    if trainer.ref_model is not None:
        _keep_in_checkpoints(trainer)
    elif _ADAPTER not in trainer.model.peft_config:
        with torch.random.fork_rng(devices=[]):  # its first values are overwritten anyway
            trainer.model.add_adapter(_ADAPTER, trainer.model.peft_config["default"])
        _copy_policy(trainer)
    # First, so that the second adapter is gone before any other callback saves the result.
    trainer.callback_handler.callbacks.insert(0, _Refresh(trainer, every))


def shrink_groups(trainer: Any, stages: Mapping[int, int]) -> None:
    """Shrink the groups in stages: with {100: 4}, they have 4 completions after step 100.

    A step keeps its prompts and has fewer completions. The size is logged as `group_size`.
    """
    full = trainer.num_generations
    require_valid_stages(stages, full, trainer.args.per_device_train_batch_size)

    def generate(original: Callable[..., Any], rows: list[Any]) -> Any:
        if not trainer.model.training:
            return original(rows)
        begun = [step for step in stages if step <= trainer.state.global_step]
        size = stages[max(begun)] if begun else full
        trl_hooks.metric(trainer, "group_size").append(size)
        trl_hooks.forget_samples(trainer)  # a smaller batch would not push the last one out
        trainer.num_generations = size
        try:
            return original(rows[:: full // size])
        finally:
            trainer.num_generations = full

    trl_hooks.ROLLOUTS.wrap(trainer, generate, trl_hooks.Part.GROUP_SIZE)
