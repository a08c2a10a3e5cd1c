"""`plan`: a profile's batches and memory, and if asked its signal and its time."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from course_utils._console import aligned
from course_utils.errors import CourseError, require_positive
from course_utils.profiles import Profile, load_profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.tasks.registry import facts_about
from course_utils.tasks.task import BuiltIn
from course_utils.training.batches import BatchPlan, batch_plan
from course_utils.training.starting import Destination, resolve_settings
from course_utils.training.trial_run import Measurement, measure_run

if TYPE_CHECKING:
    from course_utils.models.memory import MemoryEstimate


@dataclass(frozen=True)
class Plan:
    profile: Profile
    batches: BatchPlan
    prompt_tokens: int
    plain: "MemoryEstimate"  # without activation checkpointing
    checkpointed: "MemoryEstimate"
    measured: Measurement | None = None

    @property
    def memory(self) -> "MemoryEstimate":
        """As the profile has it."""
        return self.checkpointed if self.profile.activation_checkpointing else self.plain

    def to_dict(self) -> dict[str, Any]:
        estimates = {"plain": self.plain, "checkpointed": self.checkpointed, "chosen": self.memory}
        memory = {name: each.parts | {"peak": each.peak} for name, each in estimates.items()}
        summary = self.batches.to_dict() | {"prompt_tokens": self.prompt_tokens, "bytes": memory}
        return summary | {"measured": self.measured.to_dict()} if self.measured else summary

    def __str__(self) -> str:
        one, other = (e.parts | {"peak": e.peak} for e in (self.plain, self.checkpointed))
        rows = [(name, f"{one[name] / 1e9:.2f}", f"{other[name] / 1e9:.2f}") for name in one]
        chosen = "with" if self.profile.activation_checkpointing else "without"
        return "\n".join(
            [
                f"{self.batches}\n",
                aligned([("GB in a process", "plain", "checkpointed"), *rows], "<>>", (16, 0, 13)),
                f"\nFor prompts of {self.prompt_tokens} tokens and completions of "
                f"{self.profile.max_new_tokens}. These settings run {chosen} activation "
                "checkpointing.\nThe peak counts sampling or training, whichever needs more.",
                *([f"\n{self.measured}"] if self.measured else []),
            ]
        )

    __repr__ = __str__


def plan(
    profile: str | Path | Profile = "auto",
    *,
    num_processes: int = 1,
    dataset_size: int | None = None,
    prompt_tokens: int | None = None,
    measure: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Plan:
    """The batches and the memory of a run. `settings` override the profile's, as in `train`.

    That needs no GPU, and loads no weights. With `measure`, the run's first steps are really made.
    """
    if measure and num_processes != 1:
        raise CourseError("--measure times one process, so leave out --num-processes.")
    if measure or settings.get("task") or settings.get("start_from"):
        profile, task = resolve_settings(profile, Destination(trust_code=trust_code), **settings)
    else:
        base = profile if isinstance(profile, Profile) else load_profile(profile)
        profile = base.replace(**settings)
    batches = batch_plan(profile, num_processes, dataset_size)
    if prompt_tokens is None:
        prompt_tokens = (facts_about(profile) or BuiltIn).prompt_tokens
    require_positive(prompt_tokens=prompt_tokens)
    from course_utils.models.memory import estimate_memory, model_sizes

    if profile.device == "auto":
        profile = fit_to_hardware(profile)
    sizes, rows = model_sizes(profile), batches.per_device_train_batch_size
    shape = (rows, rows * batches.steps_per_generation, prompt_tokens)
    plain, checkpointed = (
        estimate_memory(sizes, profile.replace(activation_checkpointing=on), *shape)
        for on in (False, True)
    )
    is_limit_open = not (profile.start_from or settings.get("max_new_tokens"))
    measured = measure_run(profile, task, is_limit_open) if measure else None
    return Plan(profile, batches, prompt_tokens, plain, checkpointed, measured)
