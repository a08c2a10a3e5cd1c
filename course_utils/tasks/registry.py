"""Finding a task by its name, and building one from a profile's settings."""

import inspect
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError, did_you_mean
from course_utils.profiles import Profile
from course_utils.profiles.settings import READ_SETTINGS
from course_utils.rewards.completions import Tags
from course_utils.runs.folder import SHIPPED, with_paths_changed
from course_utils.tasks import (
    arithmetic,
    bfcl,
    bookings,
    calculator,
    countdown,
    gsm8k,
    gym,
    posts,
    sql,
    steps,
    tldr,
    wikisql,
)
from course_utils.tasks.checks import gives_answer
from course_utils.tasks.code import load_objects
from course_utils.tasks.task import CORRECTNESS, BuiltIn, Task

BUILT_IN: dict[str, BuiltIn] = {
    "arithmetic": arithmetic.BUILT_IN,
    "builtin": arithmetic.BUILT_IN,
    "gsm8k": gsm8k.BUILT_IN,
    "tldr": tldr.BUILT_IN,
    "summary": tldr.BUILT_IN,
    "bookings": bookings.BUILT_IN,
    "steps": steps.BUILT_IN,
    "countdown": countdown.BUILT_IN,
    "calculator": calculator.BUILT_IN,
    "posts": posts.BUILT_IN,
    "sql": sql.BUILT_IN,
    "bfcl": bfcl.BUILT_IN,
    "wikisql": wikisql.BUILT_IN,
}
IN_MEMORY = "python-task-"  # how the name starts of a task that has no file to be loaded from
_in_memory: dict[str, Task] = {}


def load_task(name: str | Task) -> Task:
    """A built-in task by its name, or yours as FILE.py:NAME. The file is run."""
    if isinstance(name, Task):
        return name
    if name in BUILT_IN:
        return BUILT_IN[name].task
    if name.startswith(gym.PREFIX):
        return gym.task_called(name.removeprefix(gym.PREFIX))
    if name.startswith(IN_MEMORY):
        if name not in _in_memory:
            raise CourseError(
                "The run's task was made in a notebook or a script, so it cannot be loaded. Pass "
                "it again as task=, or put it in a file and give --task FILE.py:task."
            )
        return _in_memory[name]
    if ".py:" not in name:
        raise CourseError(
            f"There is no task '{name}'.{did_you_mean(name, BUILT_IN)} Give FILE.py:task, or one "
            f"of {', '.join(BUILT_IN)}. For a file of rows, use --dataset."
        )
    return load_objects([name], "task", lambda value: isinstance(value, Task))[name]


def _name_of(task: Task, earlier: str | None) -> str:
    """A name that finds it again: in its file, if running that file would only define it."""
    if earlier and earlier.startswith(IN_MEMORY):  # given again, to resume a run
        _in_memory[earlier] = task
        return earlier
    for name, known in ({n: each.task for n, each in BUILT_IN.items()} | _in_memory).items():
        if known is task:
            return name
    home = vars(task)["_defined_in"]
    frames = (each.frame for each in inspect.stack(0))
    is_running = any(f.f_globals is home and f.f_code.co_name == "<module>" for f in frames)
    names = [name for name, value in home.items() if value is task]
    is_alone = not home.get("__package__") and home.get("__name__") != "__main__"
    if names and is_alone and not is_running and home.get("__file__", "").endswith(".py"):
        return f"{home['__file__']}:{names[0]}"
    name = IN_MEMORY + uuid.uuid4().hex[:12]
    _in_memory[name] = task
    return name


def _absolute(name: str) -> str:
    is_file = name not in (*BUILT_IN, "tiny", *SHIPPED) and Path(name).expanduser().exists()
    return str(Path(name).expanduser().absolute()) if is_file else name


def with_absolute_paths(profile: Profile) -> Profile:
    """So that a run's record finds its files from any working folder."""
    return profile.model_copy(update=with_paths_changed(dict(profile), _absolute))


def with_settings(profile: Profile, resumed_task: str | None = None, **settings: Any) -> Profile:
    """`profile.replace`, but `task` may be a `Task`, and every path comes out absolute."""
    if isinstance(task := settings.get("task"), Task):
        settings["task"] = _name_of(task, resumed_task)
    elif task is not None:
        settings |= with_paths_changed({"task": str(task)}, _absolute)
    return with_absolute_paths(with_absolute_paths(profile).replace(**settings))


def facts_about(profile: Profile) -> BuiltIn | None:
    """What is known of the profile's data, if that is a built-in task's. No code is run."""
    return BUILT_IN.get(profile.dataset)


def task_of(profile: Profile) -> Task:
    """The profile's task, with every setting of the profile that changes it."""
    known = facts_about(profile)
    of_the_data = known.task if known else Task(profile.dataset)
    task = load_task(profile.task) if profile.task else of_the_data
    changes: dict[str, Any] = {"difficulty": profile.difficulty, "levels": profile.levels}
    if not profile.task:
        changes["max_new_tokens"] = None  # a profile that names only data has its own limits
    if profile.task and profile.dataset != profile.task:  # other rows, asked in the task's way
        changes |= {"rows": profile.dataset, "subset": None, "encoding": None}
        if task.check is gives_answer:
            changes["demonstrate"] = of_the_data.demonstrate
    elif known:
        changes["rows"] = profile.dataset
    given = {name: getattr(profile, name) for name in (*READ_SETTINGS, "system_prompt")}
    given |= {"prompt": profile.prompt_template, "tags": profile.tags and Tags(*profile.tags)}
    changes |= {name: value for name, value in given.items() if value is not None}
    if profile.rewards or profile.reward_model or not profile.task:
        changes |= {"rewards": list(profile.rewards), "reward_weights": None}
        if not (profile.task or known) and CORRECTNESS not in profile.rewards:
            changes["check"] = None  # the user's rewards judge these answers, and ours may not
    if weights := profile.grpo.get("reward_weights") or profile.reward_weights:
        changes["reward_weights"] = weights
    if turns := profile.grpo.get("max_tool_calling_iterations"):
        changes["tool_limits"] = replace(task.tool_limits, turns=turns)
    options = profile.grpo.get("chat_template_kwargs") or {}
    return replace(task, **changes, chat_template_kwargs={**task.chat_template_kwargs, **options})


def settled(profile: Profile, task: Task) -> Profile:
    """The profile with the task's prompt written in, for whoever reads it without the task."""
    options = dict(task.chat_template_kwargs)
    grpo = {"chat_template_kwargs": options} if options else None
    return profile.replace(system_prompt=task.system_prompt, grpo=grpo)


def can_hold_out(task: Task, for_training: int = 1) -> bool:
    """Whether a file or a list is long enough to give both a test split and a training split."""
    sizes = [len(task._read(split, keep_names=False)) for split in ("train", "test")]
    return sizes[0] >= for_training and sizes[1] >= 2
