"""TRL's batch arithmetic, which counts completions, and how a profile's prompts map onto it."""

import os
from collections import Counter
from dataclasses import asdict, dataclass, replace
from itertools import count, islice, pairwise
from math import ceil, lcm
from typing import Any

from course_utils._console import aligned
from course_utils.errors import CourseError, require_enough_prompts
from course_utils.profiles import Profile

_TRL_NAMES = (
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "num_generations",
    "generation_batch_size",
    "steps_per_generation",
    "num_iterations",
)


@dataclass(frozen=True, kw_only=True)
class BatchPlan:
    """What follows from TRL's batch settings. A row is one completion. Made by `plan_batches`."""

    per_device_train_batch_size: int
    num_processes: int
    gradient_accumulation_steps: int
    steps_per_generation: int
    num_iterations: int
    num_generations: int
    dataset_size: int | None = None  # in prompts

    @property
    def generation_batch_size(self) -> int:
        """The completions that are sampled at one time, over all processes."""
        return self.per_device_train_batch_size * self.num_processes * self.steps_per_generation

    @property
    def prompts_per_generation(self) -> int:
        """The prompts whose groups are sampled at one time."""
        return self.generation_batch_size // self.num_generations

    @property
    def completions_per_step(self) -> int:
        """The completions that one update learns from, over all processes."""
        rows = self.per_device_train_batch_size * self.num_processes
        return rows * self.gradient_accumulation_steps

    @property
    def prompts_per_step(self) -> float:
        """The rows of one step, counted in groups.

        Rows are shuffled, so a step may hold parts of more groups.
        """
        return self.completions_per_step / self.num_generations

    @property
    def passes_per_generation(self) -> int:
        """The forward and backward passes that each process makes before it samples again."""
        return self.steps_per_generation * self.num_iterations

    @property
    def is_on_policy(self) -> bool:
        """Whether every row is trained on by the weights that wrote it, so that the ratio is 1."""
        return self.gradient_accumulation_steps % self.passes_per_generation == 0

    @property
    def rank_prompts(self) -> list[list[int]]:
        """The prompt of a generation that each row answers, for each process."""
        prompts = [row // self.num_generations for row in range(self.generation_batch_size)]
        each = len(prompts) // self.num_processes
        return [prompts[start : start + each] for start in range(0, len(prompts), each)]

    @property
    def split_groups(self) -> list[int]:
        """The prompts whose groups lie on more than one process."""
        ranks = self.rank_prompts
        return sorted({one[-1] for one, after in pairwise(ranks) if one[-1] == after[0]})

    @property
    def _passes_per_epoch(self) -> int | None:
        if self.dataset_size is None:
            return None
        return self.dataset_size // self.prompts_per_generation * self.passes_per_generation

    @property
    def steps_per_epoch(self) -> int | None:
        """The updates in one pass over the data, if its size is known."""
        passes = self._passes_per_epoch
        return None if passes is None else ceil(passes / self.gradient_accumulation_steps)

    @property
    def prompts_dropped(self) -> int | None:
        """The prompts that each epoch leaves out, because they do not fill a last generation."""
        size = self.dataset_size
        return None if size is None else size % self.prompts_per_generation

    def generations_in_step(self, step: int) -> int:
        """How often the model generates during this optimiser step, counting steps from 1."""
        each, limit = self.gradient_accumulation_steps, self._passes_per_epoch
        first = (step - 1) % (self.steps_per_epoch or step) * each
        passes = range(first, first + each if limit is None else min(first + each, limit))
        return sum(number % self.passes_per_generation == 0 for number in passes)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, as `--json` prints them."""
        derived = ["generation_batch_size", "prompts_per_generation", "completions_per_step"]
        derived += ["prompts_per_step", "is_on_policy", "rank_prompts", "split_groups"]
        derived += ["steps_per_epoch", "prompts_dropped"]
        generations = [self.generations_in_step(step) for step in range(1, 13)]
        summary = asdict(self) | {name: getattr(self, name) for name in derived}
        return summary | {"generations_in_first_steps": generations}

    def _schedule(self) -> str:
        passes, each = self.passes_per_generation, self.gradient_accumulation_steps
        if self.is_on_policy:
            return "in every step" if passes == each else f"{each // passes} times in every step"
        steps = islice((step for step in count(1) if self.generations_in_step(step)), 5)
        return f"in steps {', '.join(map(str, steps))}, ..."

    def __str__(self) -> str:
        lines = {
            "One pass": f"{self.per_device_train_batch_size} completions on each of "
            f"{self.num_processes} process(es)",
            "One step": f"{self.gradient_accumulation_steps} pass(es): "
            f"{self.completions_per_step} completions, or {self.prompts_per_step:g} prompt(s)",
            "Generation batch": f"{self.prompts_per_generation} prompt(s) x "
            f"{self.num_generations} = {self.generation_batch_size} completions, each used "
            f"{self.num_iterations} time(s)",
            "It generates": self._schedule(),
            "The ratio": "is always 1, so clipping never acts"
            if self.is_on_policy
            else "leaves 1, so clipping can act",
        }
        for rank, prompts in enumerate(self.rank_prompts):
            held = [f"{rows} of prompt {prompt}" for prompt, rows in Counter(prompts).items()]
            shown = held if len(held) <= 4 else [*held[:2], "...", held[-1]]
            lines[f"Rank {rank} writes"] = ", ".join(shown)
        if self.dataset_size is not None:
            lines["One epoch"] = (
                f"{self.steps_per_epoch} steps over {self.dataset_size} prompts, "
                f"of which {self.prompts_dropped} are left out"
            )
        return aligned(lines.items(), "<<", [14])

    __repr__ = __str__


def require_counts(**values: Any) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, int) or value < 1):
            raise CourseError(f"{name} cannot be {value!r}: it must be a whole number above 0.")


def multiples_beside(value: int, unit: int) -> str:
    below = value // unit * unit
    return f"{below} or {below + unit}" if below else str(unit)


def _nearest_valid(plan: BatchPlan, names: list[str]) -> str:
    """Name, for each setting, the closest values below and above that work if it alone changes."""
    choices = []
    for name in names:
        moved = "steps_per_generation" if name == "gradient_accumulation_steps" else name
        value, least = getattr(plan, moved), 2 if name == "num_generations" else 1
        reach = max(plan.generation_batch_size, plan.num_generations)
        found = []
        for values in (range(value - 1, least - 1, -1), range(value + 1, value + reach + 1)):
            tried = (replace(plan, **{moved: each}) for each in values)
            valid = (p for p in tried if p.generation_batch_size % p.num_generations == 0)
            found += [str(getattr(p, moved)) for p in islice(valid, 1)]
        if found:
            choices.append(f"{name} {' or '.join(found)}")
    return "; ".join(choices)


def plan_batches(
    *,
    per_device_train_batch_size: int = 8,
    num_processes: int = 1,
    gradient_accumulation_steps: int = 1,
    steps_per_generation: int | None = None,
    generation_batch_size: int | None = None,
    num_iterations: int = 1,
    num_generations: int = 8,
    dataset_size: int | None = None,
) -> BatchPlan:
    """Work out what follows from TRL's batch settings.

    The names and defaults are GRPOConfig's. What it would refuse is refused, with a remedy.
    """
    require_counts(**locals())
    if num_generations < 2:
        raise CourseError("A group needs 2 or more completions. Nearest valid: num_generations 2.")
    one_pass = per_device_train_batch_size * num_processes
    if generation_batch_size and steps_per_generation:
        raise CourseError("Give generation_batch_size or steps_per_generation, and not both.")
    if generation_batch_size and generation_batch_size % (unit := lcm(one_pass, num_generations)):
        raise CourseError(
            f"A generation of {generation_batch_size} completions must divide into passes of "
            f"{one_pass} and into groups of {num_generations}. Nearest valid: "
            f"generation_batch_size {multiples_beside(generation_batch_size, unit)}."
        )
    given = generation_batch_size // one_pass if generation_batch_size else steps_per_generation
    plan = BatchPlan(
        per_device_train_batch_size=per_device_train_batch_size,
        num_processes=num_processes,
        gradient_accumulation_steps=gradient_accumulation_steps,
        steps_per_generation=given or gradient_accumulation_steps,
        num_iterations=num_iterations,
        num_generations=num_generations,
        dataset_size=dataset_size,
    )
    if plan.generation_batch_size % num_generations:
        passes = "steps_per_generation" if given else "gradient_accumulation_steps"
        nearest = _nearest_valid(plan, ["per_device_train_batch_size", passes, "num_generations"])
        raise CourseError(
            f"A generation batch of {plan.generation_batch_size} does not divide into groups of "
            f"{num_generations}. Nearest valid, changing one: {nearest}."
        )
    if dataset_size:
        require_enough_prompts(dataset_size, plan.prompts_per_generation)
    return plan


def _split_step(profile: Profile, processes: int) -> tuple[int, int]:
    completions = profile.batch_size * profile.num_generations
    passes = profile.gradient_accumulation_steps
    if (size := profile.grpo.get("per_device_train_batch_size")) is not None:
        whole, left_over = divmod(completions, size * processes)
        return size, passes or (1 if left_over else whole)
    if completions % (processes * (passes or 1)):
        unit = lcm(processes * (passes or 1), profile.num_generations) // profile.num_generations
        raise CourseError(
            f"A batch of {profile.batch_size} prompts x {profile.num_generations} generations is "
            f"{completions} completions, which do not divide into {passes or 1} accumulation "
            f"step(s) on {processes} process(es). "
            f"Change --gradient-accumulation-steps, or use --batch-size "
            f"{multiples_beside(profile.batch_size, unit)}."
        )
    each = completions // processes
    if passes is None:
        size = max(n for n in range(1, min(each, profile.micro_batch_size) + 1) if each % n == 0)
        passes = each // size
    return each // passes, passes


def launched_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))  # set by `accelerate launch`


def batch_plan(
    profile: Profile, processes: int | None = None, dataset_size: int | None = None
) -> BatchPlan:
    """The profile's batches in TRL's terms, checked as TRL would."""
    given = {name: value for name in _TRL_NAMES if (value := profile.grpo.get(name)) is not None}
    processes = launched_processes() if processes is None else processes
    require_counts(**given, num_processes=processes)
    size, passes = _split_step(profile, processes)
    derived = {"per_device_train_batch_size": size, "gradient_accumulation_steps": passes}
    settings = derived | {"num_generations": profile.num_generations} | given
    return plan_batches(**settings, num_processes=processes, dataset_size=dataset_size)
