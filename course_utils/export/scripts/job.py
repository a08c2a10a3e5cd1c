"""`script`: gather a recipe's settings, data and code, and write them to one folder."""

import json
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from course_utils._files import is_occupied, require_writable, whole_folder
from course_utils.errors import CourseError
from course_utils.export.contents import File, model_contents, require_no_token, write_files
from course_utils.export.drafts import exporting_to
from course_utils.export.scripts.carrying import Luggage
from course_utils.export.scripts.recipe import record_of, recorded_recipe, require_same_rows
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import NotFromHub, find_model, starting_model
from course_utils.profiles import Profile
from course_utils.reading.records import Row
from course_utils.reading.sources import without_held_out
from course_utils.reading.tool_calls import involves_tools
from course_utils.rewards.completions import DEFAULT_TAGS, Tags, tags_in_use
from course_utils.tasks import Task
from course_utils.tasks.code import code_files
from course_utils.training.job import reorder_for_a_later_stage, validation_rows
from course_utils.training.starting import Destination, resolve_settings
from course_utils.training.validation import require_known_choices
from course_utils.training.warming import warm_examples

_WRITTEN = ".written-by-script.json"  # so that overwriting removes only what an earlier call wrote
_NOT_IN_TRL = {
    "target_kl": "beta stays fixed",
    "refresh_reference_every": "the reference stays the starting model",
    "group_size_stages": "groups keep their size",
    "dynamic_sampling": "tied groups are not drawn again",
    "curriculum": "prompts are drawn evenly",
    "keep_best": "only the last model is kept",
    "warm_same_questions": "the warm start's examples are shuffled",
    "rough_products": "the arithmetic is exact",
    "wandb_project": "WANDB_PROJECT names it",
}


@dataclass(frozen=True, repr=False)
class Script:
    """What `script` wrote. `notes` names everything that could not be carried over."""

    path: Path
    notes: list[str]
    own_code: list[str] = field(default_factory=list)  # the user's files that were copied

    def __repr__(self) -> str:
        lines = list(self.notes)
        if self.own_code:
            lines.append(f"Copied from your own code: {', '.join(self.own_code)}.")
        return "\n".join([*lines, f"The script is {self.path}, with its data beside it."])


def _left_behind(profile: Profile) -> list[str]:
    notes = [
        f"Not in TRL, so left out: {name}. Here {effect}."
        for name, effect in _NOT_IN_TRL.items()
        if getattr(profile, name)
    ]
    if profile.engine not in ("auto", "ddp"):
        notes.append(f"Not carried over: the engine {profile.engine}. Use `accelerate config`.")
    return notes


def _as_the_model_takes_them(
    profile: Profile, task: Task, rows: list[Row], notes: list[str]
) -> Tags:
    """Fit the rows' prompts to the chat template, and return the tags that it leads to."""
    from course_utils.models.loading import lacks_system_role, load_tokenizer

    try:
        tokenizer = load_tokenizer(starting_model(profile))
    except NotFromHub:
        notes.append("The Hub gave no usable tokenizer, so the chat template was not checked.")
        return task.tags or DEFAULT_TAGS
    for prompt in (row["prompt"] for row in rows if lacks_system_role(tokenizer)):
        if len(prompt) > 1 and prompt[0]["role"] == "system":
            both = f"{prompt[0]['content']}\n\n{prompt[1]['content']}"
            prompt[:2] = [{"role": "user", "content": both}]
    return tags_in_use(tokenizer, rows[0]["prompt"], task.chat_template_kwargs, task.tags)


def _brought_along(name: str | Path, place: str, files: dict[str, File]) -> str:
    """Return a Hub id as it is. A local model is added to `files`, and the code for it returned."""
    from course_utils.export.scripts.program import Code

    folder = find_model(name).weights if name == "tiny" else name
    if not Path(folder).exists():
        return str(name)
    contents = model_contents(folder, follow_links=True)  # as the Hub's cache has them
    files.update({f"{place}/{each}": file for each, file in contents.files.items()})
    return Code(f'str(here / "{place}")')


def _starting_point(profile: Profile, files: dict[str, File]) -> tuple[str, str | None]:
    """Return how the script names its model, and any adapter on it."""
    start = find_model(profile.start_from) if profile.start_from else None
    adapter = start.adapter if start else None
    place = "tiny" if profile.model_name == "tiny" and (adapter or not start) else "model"
    model = _brought_along(start.weights if start else profile.model_name, place, files)
    return model, _brought_along(adapter, "adapter", files) if adapter else None


def _data(profile: Profile, task: Task) -> dict[str, list[Row]]:
    """Load the rows of each of the script's data files."""
    train = without_held_out(task.load(profile.split))
    judges = bool(profile.reward_model)
    task._with_rewards_loaded()._require_scorable(train, profile.dataset, judges)
    if profile.start_from:
        reorder_for_a_later_stage(train, profile.start_from)
    warm_start = []
    if profile.warm_start and not profile.start_from:
        warm_start = [
            {"prompt": row["prompt"], "completion": [{"role": "assistant", "content": reply}]}
            for row, reply in warm_examples(profile, task)
        ]
    return {"train": train, "validation": validation_rows(profile, task), "warm_start": warm_start}


def _requirements(profile: Profile, imported: set[str]) -> str:
    names = {"torch", "trl", "transformers", "datasets", "accelerate", "peft"}
    wanted = {"bitsandbytes": profile.load_in_4bit, "wandb": profile.use_wandb}
    wanted["vllm"] = profile.vllm != "off"
    names |= {name for name, is_wanted in wanted.items() if is_wanted} | imported

    def pinned(name: str) -> str:
        try:
            return name if name == "torch" else f"{name}=={metadata.version(name)}"
        except metadata.PackageNotFoundError:
            return name

    return "".join(f"{pinned(name)}\n" for name in sorted(names, key=str.casefold))


def _require_free(folder: Path, overwrite: bool) -> None:
    require_writable(folder)
    if not is_occupied(folder):
        return
    listing = folder / _WRITTEN
    ours = {
        _WRITTEN,
        "__pycache__",
        *(json.loads(listing.read_bytes()) if listing.exists() else ()),
    }
    if others := sorted({each.name for each in folder.iterdir()} - ours):
        raise CourseError(f"{folder} already holds {others[0]}. Choose another --output-dir.")
    if not overwrite:
        raise CourseError(f"{folder} holds a script. Choose another --output-dir, or --overwrite.")


def _files(
    profile: Profile, task: Task, data: dict[str, list[Row]], luggage: Luggage, notes: list[str]
) -> dict[str, File]:
    """Make every file of the folder. What cannot be carried over is added to `notes`."""
    from course_utils.export.scripts.program import train_py
    from course_utils.export.scripts.rewards import RewardCode
    from course_utils.models.loading import load_tokenizer

    files: dict[str, File] = {}
    every_row = [row for rows in data.values() for row in rows]
    tags = _as_the_model_takes_them(profile, task, every_row, notes)
    judge = profile.reward_model and _brought_along(profile.reward_model, "reward_model", files)
    rewards = RewardCode(profile, task, tags, judge, luggage)
    if not rewards.listed:
        raise CourseError("There is nothing to learn from. Give --reward.")
    for file in sorted(luggage.left_behind):
        if str(file) != task.rows and file.name not in luggage.files:
            notes.append(
                f"Your code names {file.name}, which may be private, so it is not copied. If the "
                "rewards read it, put it beside the copy of that code."
            )
    weights = task.reward_weights or getattr(task.rewards, "weights", [1.0] * len(rewards.listed))
    model, adapter = _starting_point(profile, files)
    program = train_py(
        profile,
        model=model,
        adapter=adapter,
        rewards=rewards,
        weights=list(weights),
        warm_examples=len(data["warm_start"]),
        evaluates=bool(data["validation"]),
        notes=notes,
    )
    requirements = _requirements(profile, luggage.requirements(program))
    texts = {"train.py": program, "requirements.txt": requirements}
    if profile.chat_template:
        texts["chat_template.jinja"] = load_tokenizer(starting_model(profile)).chat_template
    for name, rows in data.items():
        if rows:
            lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
            texts[f"{name}.jsonl"] = "".join(lines)
    files |= luggage.files | {name: text.encode() for name, text in texts.items()}
    files[_WRITTEN] = json.dumps(sorted({Path(name).parts[0] for name in files})).encode()
    return files


def script(
    run: str | Path | None,
    output_dir: str | Path,
    *,
    profile: str | Path | Profile | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
    **settings: Any,
) -> Script:
    """Write a run's recipe as `train.py` in stock TRL, with its data, rewards and requirements.

    For a profile's recipe, give None for `run`. `settings` change it, as they do in `train`.
    """
    _require_free(folder := Path(output_dir).expanduser(), overwrite)
    if run is not None and profile is not None:
        raise CourseError("Give a run or a --profile, and not both.")
    if run is None and profile is None and not settings.get("task"):
        raise CourseError("Give the run whose recipe you want, or a --profile or a --task.")
    record = None if run is None else record_of(run)
    if record:
        chosen, task = recorded_recipe(record, trust_code, settings)
    else:
        chosen, task = resolve_settings(profile or "auto", Destination(), **settings)
    require_known_choices(chosen.grpo)
    if task._toolbox:
        raise CourseError(
            "A task's tools and environment cannot be carried into a script, and it would learn "
            "nothing without them. docs/tools.md shows how to give them to TRL yourself."
        )
    data = _data(chosen, task)
    if any(involves_tools(row["prompt"]) for rows in data.values() for row in rows):
        raise CourseError("Rows with tools or calls of their own cannot be carried into a script.")
    quiet_libraries()
    if record:
        require_same_rows(record, chosen, data["train"], settings)
    notes, luggage = _left_behind(chosen), Luggage(code_files(chosen))
    files = _files(chosen, task, data, luggage, notes)
    require_no_token(files)
    with exporting_to(folder), whole_folder(folder, replace=overwrite) as draft:
        write_files(files, draft)
    return Script(folder / "train.py", notes, list(dict.fromkeys(luggage.users_copies)))
