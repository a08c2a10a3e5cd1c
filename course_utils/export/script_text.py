"""The text of train.py: its template, filled with TRL's settings and the code for the rewards."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping
from math import ceil
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template
from trl import GRPOConfig

from course_utils.errors import CourseError
from course_utils.export.script_modules import Luggage
from course_utils.models.reward_model import load_reward_model
from course_utils.profiles import Profile
from course_utils.rewards import Rubric, Tags, finished_only, make_correctness_reward
from course_utils.rewards.library import rewards_by_name
from course_utils.tasks import Task, load_task
from course_utils.tasks.checks import check_as_reward, gives_answer
from course_utils.tasks.registry import IN_MEMORY
from course_utils.tasks.task import CORRECTNESS
from course_utils.training.builder import trl_settings
from course_utils.training.warm_trainer import warm_rate

_TEMPLATE = Path(__file__).parents[1] / "assets" / "script" / "train.py.jinja"
_SHOWN_EVEN_IF_DEFAULT = (
    "num_generations",
    "max_completion_length",
    "temperature",
    "per_device_train_batch_size",
    "gradient_accumulation_steps",
    "learning_rate",
    "beta",
)
_NOT_LISTED = ("use_cpu", "bf16", "fp16", "activation_checkpointing", "max_steps", "disable_tqdm")


class Code(str):
    """Text that goes into the script as it is, and not in quotes."""


def literal(value: Any) -> str:
    """Write a value as Python source, with double quotes."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    is_text = isinstance(value, str) and not isinstance(value, Code)
    return json.dumps(value, ensure_ascii=False) if is_text else str(value)


def _listed(settings: dict[str, Any], weights: list[float]) -> dict[str, Any]:
    settings = settings | {"reward_weights": weights if set(weights) != {1} else None}
    if settings["max_steps"] != -1:
        del settings["num_train_epochs"]
    listed = {name: settings[name] for name in _SHOWN_EVEN_IF_DEFAULT}
    for name, value in settings.items():
        if name not in _NOT_LISTED and value != getattr(GRPOConfig, name, None):
            listed[name] = value
    return listed


def train_py(
    profile: Profile,
    *,
    model: str,
    adapter: str | None,
    rewards: Any,
    weights: list[float],
    warm_examples: int,
    evaluates: bool,
    notes: Iterable[str],
) -> str:
    """Fill the template. `model` and `adapter` are Hub ids, or `Code` for a folder beside it."""
    settings = trl_settings(profile)
    template = Template(
        _TEMPLATE.read_text(encoding="utf-8"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    return template.render(
        literal=literal,
        profile=profile,
        model=model,
        adapter=adapter,
        rewards=rewards,
        settings=settings,
        listed=_listed(settings, weights),
        warm_steps=ceil(warm_examples / profile.warm_batch_size),
        warm_rate=warm_rate(profile) if warm_examples else None,
        evaluates=evaluates,
        notes=[line for note in notes for line in textwrap.wrap(note, 86)],
    )


class RewardCode:
    """The pieces of train.py that make the rewards, as `Task.rubric` does in a run."""

    def __init__(
        self, profile: Profile, task: Task, tags: Tags, judge: str | None, luggage: Luggage
    ) -> None:
        self._profile, self._task, self._tags, self._luggage = profile, task, tags, luggage
        self._ours: dict[str, set[str]] = defaultdict(set)  # the names that each module gives
        self._users: set[str] = set()
        self.correctness = ""  # an expression for the task's check as a reward, if it is one
        self.library = ""  # an expression for the rewards that are known by name, if one is used
        self.listed = [self._reward(*each) for each in enumerate(task.listed_rewards)]
        if judge:
            label = literal(profile.reward_model_label)
            self.listed.append(f"{self._our(load_reward_model)}({literal(judge)}, label={label})")

    @property
    def imports(self) -> list[str]:
        users = [f"import {module} as your_{module}" for module in sorted(self._users)]
        ours = sorted(self._ours.items())
        return users + [f"from {module} import {', '.join(sorted(n))}" for module, n in ours]

    def _our(self, thing: Any) -> str:
        module, name = self._luggage.take_ours(thing)
        self._ours[module].add(name)
        return name

    def _users_object(self, name: str) -> str:
        """Return the expression for FILE.py:NAME."""
        file, _, inner = name.rpartition(":")
        module = self._luggage.take_users(Path(file))
        self._users.add(module)
        return f"your_{module}.{inner}"

    def _the_task(self) -> str:
        name = self._profile.task or self._profile.dataset
        if name.startswith(IN_MEMORY):
            raise CourseError("The task's code has no file to come from. Give --task FILE.py:task.")
        if ".py:" in name:
            return self._users_object(name)
        return f"{self._our(load_task)}({literal(name)})"

    def _the_tags(self) -> str:
        names = literal(self._tags.reasoning), literal(self._tags.answer)
        prefilled = ", prefilled=True" if self._tags.prefilled else ""
        return f"{self._our(Tags)}({', '.join(names)}{prefilled})"

    def _reward(self, place: int, reward: Any) -> str:
        if not isinstance(reward, str):
            inside = ".functions" if isinstance(self._task.rewards, Rubric) else ""
            return f"{self._the_task()}.rewards{inside}[{place}]"
        if ".py:" in reward:
            return self._users_object(reward)
        if reward != CORRECTNESS:
            length = f"target_length={self._profile.target_length}"
            self.library = f"{self._our(rewards_by_name)}({self._the_tags()}, {length})"
            return f"library[{literal(reward)}]"
        self._our(finished_only)
        if self._task.check is gives_answer:
            self.correctness = f"{self._our(make_correctness_reward)}({self._the_tags()})"
        else:
            check = f"{self._the_task()}.check"
            self.correctness = f"{self._our(check_as_reward)}({check}, {self._the_tags()})"
        return CORRECTNESS
