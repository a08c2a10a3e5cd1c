"""What a run's record says of its trainer, by which that run is known again and scored fairly."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trl import GRPOTrainer

from course_utils._files import digest
from course_utils.errors import CourseError
from course_utils.models.sources import find_model
from course_utils.profiles import Profile
from course_utils.reading.pictures import with_picture_file
from course_utils.rewards.rubric import Rubric, users_function
from course_utils.runs.checkpoints import digest_of, require_same_run
from course_utils.runs.folder import (
    FINAL_MODEL,
    RECORD,
    WARM_START,
    Run,
    namesakes,
    read_record,
    read_run,
    require_not_live,
)
from course_utils.tasks import user_code
from course_utils.tasks.recipe import task_of
from course_utils.tasks.registry import IN_MEMORY, load_task, name_of, remember_rewards
from course_utils.tasks.task import question_digests
from course_utils.training.run_start import require_same_start

# Colab may give a GPU one day and a CPU the next. These settings follow from that.
_OF_THE_DEVICE = (
    "use_cpu",
    "bf16",
    "fp16",
    "dataloader_pin_memory",
    "per_device_eval_batch_size",
    "pad_to_multiple_of",
)


def _code_and_constants(reward: Any) -> Any:
    """Describe a reward by its code and the numbers that it reads, which a notebook may edit."""
    with suppress(OSError, TypeError, ValueError):
        function = users_function(reward)
        read = inspect.getclosurevars(function).globals
        constants = {n: value for n, value in read.items() if isinstance(value, int | float | str)}
        return function.__code__.co_code, constants, inspect.getsource(function)
    return getattr(reward, "__name__", None)


def trainer_digest(trainer: Any, on_device_of: dict[str, Any] | None = None) -> str:
    """Digest what a trainer was built from, which may be more than its profile says.

    With a stored config as `on_device_of`, it is the digest that it would have had on that device.
    """
    config, model = trainer.args.to_dict(), trainer.model
    if on_device_of and on_device_of.get("use_cpu") != config["use_cpu"]:
        config |= {name: on_device_of[name] for name in _OF_THE_DEVICE if name in on_device_of}
    adapters = getattr(model, "peft_config", {}).values()
    return digest(
        [
            {name: config[name] for name in config.keys() - {"output_dir", "run_name"}},
            [type(trainer).__name__, model.name_or_path, digest_of(trainer.train_dataset)],
            [(name, w.shape) for name, w in model.named_parameters() if w.requires_grad],
            [getattr(adapter, "lora_alpha", None) for adapter in adapters],
            [_code_and_constants(reward) for reward in getattr(trainer, "reward_funcs", ())],
        ]
    )


def _made_with(reward: Any) -> dict[str, Any]:
    """Return the plain values that a reward was made with, as in `make_reward(50)`."""
    inner = inspect.unwrap(reward)
    values: dict[Any, Any] = dict(enumerate(getattr(inner, "args", ()))) | getattr(
        inner, "keywords", {}
    )
    with suppress(TypeError, ValueError):
        values |= inspect.getclosurevars(users_function(reward)).nonlocals
    return {str(n): value for n, value in values.items() if isinstance(value, int | float | str)}


def _require_same_profile(run: Run, profile: Profile, processes: int) -> None:
    # The rows are the same, even if they were written to another file this time.
    same = {"dataset": run.profile.dataset}
    # A task that was made in a notebook gets another name after each restart.
    ours, theirs = profile.task or "", run.profile.task or ""
    if is_renamed := ours.startswith(IN_MEMORY) and theirs.startswith(IN_MEMORY):
        same["task"] = theirs
    require_same_run(run.folder, profile.model_copy(update=same), processes)
    if is_renamed:
        name_of(load_task(ours), earlier=theirs)


def earlier_run(trainer: Any, profile: Profile, *, finished: bool) -> Run | None:
    """Find a finished or a stopped run of just such a trainer, in a folder that has its name."""
    for folder in namesakes(Path(trainer.args.output_dir)):
        with suppress(CourseError):
            record = read_record(folder / RECORD)
            if (
                (folder / FINAL_MODEL).exists() == finished
                and record["trainer_digest"] == trainer_digest(trainer, record["grpo_config"])
                and record["reward_values"] in (None, _reward_values(trainer))
            ):
                require_not_live(folder)
                require_same_start(folder, profile)
                _require_same_profile(run := read_run(folder), profile, trainer.args.world_size)
                here = {"device": profile.device, "precision": profile.precision}
                return Run(folder, run.profile.model_copy(update=here))
    return None


def _reward_values(trainer: Any) -> str:
    return digest([_made_with(reward) for reward in getattr(trainer, "reward_funcs", ())])


def _rewards_of(trainer: Any) -> dict[str, Callable[..., Any]]:
    if not isinstance(trainer, GRPOTrainer):
        return {}
    return dict(zip(trainer.reward_func_names, trainer.reward_funcs, strict=True))


def _weighted_rewards(trainer: Any) -> list[tuple[str, float]]:
    weights = [round(weight, 6) for weight in trainer.reward_weights.tolist()]
    return list(zip(trainer.reward_func_names, weights, strict=True))


def _has_the_profiles_rewards(trainer: Any, profile: Profile) -> bool:
    """Whether a trainer that the user built pays what its profile says, as far as can be told."""
    homes = (getattr(users_function(each), "__module__", "") for each in trainer.reward_funcs)
    if not (profile.task or user_code.code_files(profile)) and not all(
        str(home).startswith("course_utils.") for home in homes
    ):
        return False
    with suppress(CourseError):
        stand_in: Any = (lambda **_: []) if profile.reward_model else None
        named = task_of(profile).rubric([], reward_model=stand_in)
        names = [*named.names[:-1], "reward_model"] if stand_in else named.names
        weights = [round(weight, 6) for weight in named.weights]
        return _weighted_rewards(trainer) == list(zip(names, weights, strict=True))
    return False


def _own_rewards(trainer: Any, profile: Profile) -> dict[str, Any] | None:
    """Name the rewards that the profile does not, and remember them while this process lives."""
    if not isinstance(trainer, GRPOTrainer) or _has_the_profiles_rewards(trainer, profile):
        return None
    functions = trainer.reward_guard.unguarded
    is_callable_alone = not any(hasattr(each, "forward") for each in functions.values())
    rubric = Rubric(functions, trainer.reward_weights.tolist()) if is_callable_alone else None
    return {"names": list(functions), "key": rubric and remember_rewards(rubric)}


def code_of(trainer: Any, profile: Profile) -> dict[str, str]:
    return user_code.code_digests(profile, _rewards_of(trainer))


def about_the_run(trainer: Any, profile: Profile, *, is_hand_built: bool) -> dict[str, Any]:
    """Return the keys of the record that are not settings. docs/runs.md describes them."""
    about: dict[str, Any] = {
        "method": "grpo" if isinstance(trainer, GRPOTrainer) else WARM_START,
        "rows_digest": digest_of(trainer.train_dataset),
        "code": code_of(trainer, profile),
        "trainer_digest": trainer_digest(trainer),
        "reward_values": _reward_values(trainer),
        "is_hand_built": is_hand_built,
        "own_rewards": _own_rewards(trainer, profile) if is_hand_built else None,
    }
    with suppress(CourseError):  # a trainer of one's own may have any model
        if Path(profile.starting_point).exists():
            about["started_from"] = find_model(profile.starting_point).digests()
    if profile.start_from:
        about["lineage"] = find_model(profile.start_from).lineage()
    return about


def questions_in(trainer: Any) -> set[str] | None:
    """Digest the questions of a trainer that the user built. None if they cannot be listed."""
    dataset = trainer.train_dataset
    if not hasattr(dataset, "__len__") or "prompt" not in dataset.column_names:
        return None
    has_environment = bool(getattr(trainer, "environment_factories", None))
    try:
        if trainer._is_vlm:
            rows = [with_picture_file(row, "The dataset", "a row") for row in dataset]
        else:
            rows = list(dataset if has_environment else dataset.select_columns("prompt"))
    except CourseError:  # such as several pictures in a row, which TRL itself can take
        return None
    return question_digests(rows, has_environment, has_template=False)
