"""`script`: gather a recipe's settings, data and code, and write them to one folder."""

import json
import shutil
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from course_utils._files import is_occupied, require_writable, whole_folder
from course_utils.errors import CourseError
from course_utils.export.packing import model_contents
from course_utils.export.scripts.carrying import Luggage
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import NotFromHub, find_model
from course_utils.profiles import Profile
from course_utils.reading.records import Row
from course_utils.reading.sources import without_held_out
from course_utils.rewards.completions import DEFAULT_TAGS, Tags, tags_in_use
from course_utils.runs.folder import RECORD, WARM_START, read_record, read_settings
from course_utils.tasks import Task, code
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

    def __repr__(self) -> str:
        return "\n".join([*self.notes, f"The script is {self.path}, with its data beside it."])


def _recipe(
    run: str | Path | None, profile: Any, trust_code: bool, settings: dict[str, Any]
) -> tuple[Profile, Task]:
    if run is not None and profile is not None:
        raise CourseError("Give a run or a --profile, and not both.")
    if run is None:
        if profile is None and not settings.get("task"):
            raise CourseError("Give the run whose recipe you want, or a --profile or a --task.")
        return resolve_settings(profile or "auto", Destination(), **settings)
    own = Path(run).expanduser() / RECORD  # a run need not have finished
    if (record := own if own.exists() else find_model(run).trained_with) is None:
        raise CourseError(f"{run} has no record of its training. Give a run, or a --profile.")
    recorded = read_settings(record)
    if not settings.get("task"):
        files = code.code_files(recorded, rewards=not settings.get("rewards"))
        code.require_trusted(record, files, trust_code=trust_code)
    if read_record(record).get("method") == WARM_START:
        recorded = recorded.replace(warm_start=True)
    return resolve_settings(recorded, Destination(), **settings)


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
        tokenizer = load_tokenizer(find_model(profile.start_from or profile.model_name))
    except NotFromHub:
        notes.append("The Hub gave no usable tokenizer, so the chat template was not checked.")
        return task.tags or DEFAULT_TAGS
    for prompt in (row["prompt"] for row in rows if lacks_system_role(tokenizer)):
        if len(prompt) > 1 and prompt[0]["role"] == "system":
            both = f"{prompt[0]['content']}\n\n{prompt[1]['content']}"
            prompt[:2] = [{"role": "user", "content": both}]
    return tags_in_use(tokenizer, rows[0]["prompt"], task.chat_template_kwargs, task.tags)


def _starting_point(profile: Profile, files: dict[str, Any]) -> tuple[Any, Any]:
    """The model, and any adapter on it. The tiny model and adapters are small, and come along."""
    from course_utils.export.scripts.program import Code

    def bring(folder: str | Path, name: str) -> Code:
        contents = model_contents(folder)
        files.update({f"{name}/{file}": contents.folder / file for file in contents.files})
        return Code(f'here / "{name}"')

    start = find_model(profile.start_from) if profile.start_from else None
    model: Any = start.weights if start else profile.model_name
    if model == "tiny" or (profile.model_name == "tiny" and start and start.adapter):
        model = Code(f"str({bring(find_model('tiny').weights, 'tiny')})")
    return model, start and start.adapter and bring(start.adapter, "adapter")


def _requirements(names: set[str]) -> str:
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


def _write(folder: Path, files: dict[str, Any], overwrite: bool) -> None:
    files[_WRITTEN] = json.dumps(sorted({Path(name).parts[0] for name in files}))
    with whole_folder(folder, replace=overwrite) as draft:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, draft / name)
            else:
                (draft / name).write_bytes(
                    content.encode() if isinstance(content, str) else content
                )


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
    chosen, task = _recipe(run, profile, trust_code, settings)
    require_known_choices(chosen.grpo)
    if task._toolbox:
        raise CourseError(
            "A task's tools and environment cannot be carried into a script, and it would learn "
            "nothing without them. docs/tools.md shows how to give them to TRL yourself."
        )
    data = {"train": without_held_out(task.load(chosen.split))}
    task._with_rewards_loaded()._require_scorable(
        data["train"], chosen.dataset, bool(chosen.reward_model)
    )
    data["validation"] = validation_rows(chosen, task)
    scored = data["train"] + data["validation"]
    if chosen.start_from:
        reorder_for_a_later_stage(data["train"], chosen.start_from)
    is_warming = chosen.warm_start and not chosen.start_from
    data["warm_start"] = [
        {"prompt": row["prompt"], "completion": [{"role": "assistant", "content": reply}]}
        for row, reply in (warm_examples(chosen, task) if is_warming else ())
    ]
    quiet_libraries()
    from course_utils.export.scripts.program import Ingredients, train_py
    from course_utils.export.scripts.rewards import reward_code

    notes, luggage, files = _left_behind(chosen), Luggage(), dict[str, Any]()
    tags = _as_the_model_takes_them(chosen, task, scored + data["warm_start"], notes)
    rewards = reward_code(chosen, task, scored, tags, luggage)
    if not rewards.listed:
        raise CourseError("There is nothing to learn from. Give --reward.")
    weights = task.reward_weights or getattr(task.rewards, "weights", [1.0] * len(rewards.listed))
    sizes = (len(data["warm_start"]), bool(data["validation"]))
    parts = Ingredients(*_starting_point(chosen, files), rewards, list(weights), *sizes)
    notes += dict.fromkeys(luggage.notes)
    needed = {"torch", "trl", "transformers", "datasets", "accelerate", "peft"}
    wanted = {"bitsandbytes": chosen.load_in_4bit, "wandb": chosen.use_wandb}
    wanted["vllm"] = chosen.vllm != "off"
    needed |= {name for name, is_wanted in wanted.items() if is_wanted} | luggage.requirements()
    files = luggage.files | files | {"train.py": train_py(chosen, parts, notes)}
    files["requirements.txt"] = _requirements(needed)
    for name, rows in data.items():
        lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
        files |= {f"{name}.jsonl": "".join(lines)} if rows else {}
    _write(folder, files, overwrite)
    return Script(folder / "train.py", notes)
