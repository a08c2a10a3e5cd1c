"""The text of train.py: its template, filled with the profile's settings under TRL's own names."""

import json
import textwrap
from collections.abc import Iterable, Mapping
from math import ceil
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template
from trl import GRPOConfig

from course_utils.profiles import Profile
from course_utils.training.builder import trl_settings
from course_utils.training.warm_trainer import warm_rate

_TEMPLATE = Path(__file__).parents[2] / "assets" / "script" / "train.py.jinja"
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
    """Goes into the script as it is, and not in quotes."""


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
