"""The `Recipe`: a profile, a task and the user's flags, resolved into one frozen whole.

Training, evaluation, chat and every export take their rows, their prompt, their tools and their
rewards from a recipe. Nothing else sets a profile's settings against a task's own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from course_utils.errors import CourseError
from course_utils.profiles import Profile, load_profile
from course_utils.profiles.profile import READ_SETTINGS
from course_utils.reading.records import Row
from course_utils.reading.sources import without_held_out
from course_utils.rewards.completions import Tags
from course_utils.runs.folder import SHIPPED, read_record, read_settings, with_paths_changed
from course_utils.tasks import user_code
from course_utils.tasks.checks import gives_answer
from course_utils.tasks.registry import facts_about, load_task, name_of
from course_utils.tasks.task import BUILT_IN, CORRECTNESS, Task

_USUAL_REPLY_LIMIT = 256  # for a model that has no run


def _absolute(name: str) -> str:
    is_file = name not in (*BUILT_IN, "tiny", *SHIPPED) and Path(name).expanduser().exists()
    return str(Path(name).expanduser().absolute()) if is_file else name


def _with_absolute_paths(profile: Profile) -> Profile:
    return profile.model_copy(update=with_paths_changed(dict(profile), _absolute))


def with_settings(profile: Profile, resumed_task: str | None = None, **settings: Any) -> Profile:
    """Apply flags to a profile. `task` may be a `Task`, and every path comes out absolute.

    Naming another task clears the profile's prompt and rewards, and sets `dataset` to that task's
    name. So `dataset` differs from `task` only if other rows were named too.
    """
    if isinstance(task := settings.get("task"), Task):
        settings["task"] = name_of(task, resumed_task)
    elif task is not None:
        settings |= with_paths_changed({"task": str(task)}, _absolute)
    return _with_absolute_paths(_with_absolute_paths(profile).replace(**settings))


def task_of(profile: Profile) -> Task:
    """Return the profile's task, with every setting of the profile that changes it."""
    built_in = facts_about(profile)  # None unless the data is a built-in task's
    dataset_task = built_in.task if built_in else Task(profile.dataset)
    task = load_task(profile.task) if profile.task else dataset_task  # this runs a user's file
    changes: dict[str, Any] = {"difficulty": profile.difficulty, "levels": profile.levels}
    if not profile.task:
        changes["max_new_tokens"] = None  # a profile that names only data has its own limits
    if profile.task and profile.dataset != profile.task:  # other rows, asked in the task's way
        changes |= {"rows": profile.dataset, "subset": None, "encoding": None}
        if task.check is gives_answer:
            changes["demonstrate"] = dataset_task.demonstrate
    elif built_in:
        changes["rows"] = profile.dataset
    given = {name: getattr(profile, name) for name in (*READ_SETTINGS, "system_prompt")}
    given |= {"prompt": profile.prompt_template, "tags": profile.tags and Tags(*profile.tags)}
    changes |= {name: value for name, value in given.items() if value is not None}
    if profile.rewards or profile.reward_model or not profile.task:
        changes |= {"rewards": list(profile.rewards), "reward_weights": None}
        if not (profile.task or built_in) and CORRECTNESS not in profile.rewards:
            changes["check"] = None  # the user's rewards judge these answers, and ours may not
    if weights := profile.grpo.get("reward_weights") or profile.reward_weights:
        changes["reward_weights"] = weights
    if turns := profile.grpo.get("max_tool_calling_iterations"):
        changes["tool_limits"] = replace(task.tool_limits, turns=turns)
    options = profile.grpo.get("chat_template_kwargs") or {}
    return replace(task, **changes, chat_template_kwargs={**task.chat_template_kwargs, **options})


@dataclass(frozen=True)
class Recipe:
    """What a model is asked, how its replies are marked, and the settings of its training."""

    profile: Profile  # with the task's system prompt and template options written in
    task: Task  # with the profile's changes made
    record: Path | None = None  # of the stored run that it came from
    trust_code: bool = False

    @classmethod
    def of(
        cls,
        profile: Profile,
        record: Path | None = None,
        *,
        trust_code: bool = False,
        is_task_given: bool = False,
    ) -> Self:
        """Load the profile's task. If only the record names that task, its code must be trusted."""
        if record and not is_task_given:
            files = user_code.code_files(profile, rewards=False)
            user_code.require_trusted(record, files, trust_code=trust_code)
        task = task_of(profile)
        options = dict(task.chat_template_kwargs)
        grpo = {"chat_template_kwargs": options} if options else None
        settled = profile.replace(system_prompt=task.system_prompt, grpo=grpo)
        return cls(settled, task, record, trust_code)

    @classmethod
    def of_run(cls, record: Path, *, trust_code: bool = False) -> Self:
        """Return the recipe of a stored run, just as it was."""
        return cls.of(read_settings(record), record, trust_code=trust_code)

    @classmethod
    def of_prompt_only(cls, record: Path | None) -> Self:
        """Return how a run's model is prompted. No code is run, so there are no rows or rewards."""
        if record is None:
            limits = dict.fromkeys(("max_new_tokens", "eval_max_new_tokens"), _USUAL_REPLY_LIMIT)
            profile = load_profile("cpu", system_prompt="", **limits)
        else:
            profile = read_settings(record)
        task = Task(
            [],
            system_prompt=profile.system_prompt or "",
            prompt=profile.prompt_template,
            chat_template_kwargs=profile.grpo.get("chat_template_kwargs") or {},
        )
        return cls(profile, task, record)

    def changed(self, **settings: Any) -> Self:
        """Return the recipe with other settings of its training, which leave the task alone."""
        return replace(self, profile=self.profile.replace(**settings))

    @property
    def template_options(self) -> Mapping[str, Any]:
        return self.task.chat_template_kwargs

    @property
    def evaluation_limit(self) -> int:
        """The most tokens that a reply may have in an evaluation."""
        return max(self.profile.eval_max_new_tokens, self.task.max_new_tokens or 0)

    @property
    def chat_limit(self) -> int:
        """The most tokens that a reply may have in a chat, or from an exported model."""
        return max(self.profile.eval_max_new_tokens, self.profile.max_new_tokens)

    def training_rows(self) -> list[Row]:
        return without_held_out(self.task.load(self.profile.split))

    def validation_rows(self, trained_on: list[Row]) -> list[Row]:
        """Return the rows for evaluation during training, none of which is trained on."""
        profile, task = self.profile, self.task
        if not profile.evaluates:
            return []
        if profile.split == "validation" or (task.is_one_table and profile.split is None):
            raise CourseError("Evaluation needs rows that are not trained on. Add --split train.")
        seen = task.question_digests(trained_on)
        rows = task.sample("validation", profile.eval_prompts, lambda row: task.is_new(row, seen))
        if not rows:
            raise CourseError(
                "Evaluation needs rows that are not trained on, and every validation row is. Give "
                "the validation split questions of its own."
            )
        return rows

    def require_trusted_rewards(self) -> None:
        """Refuse files of rewards that only the stored run vouches for."""
        if self.record:
            stored = user_code.code_files(read_settings(self.record))
            named = user_code.code_files(self.profile.model_copy(update={"task": None}))
            files = [file for file in named if file in stored]
            user_code.require_trusted(self.record, files, trust_code=self.trust_code)

    def with_rewards_loaded(self, rows: list[Row]) -> Self:
        """Run the files that the rewards name, and refuse rewards that cannot score these rows."""
        task = self.task.with_rewards_loaded()
        task.require_scorable(rows, self.profile.dataset, judges=bool(self.profile.reward_model))
        return replace(self, task=task)

    def edited_files(self) -> list[Path]:
        """List the recipe's Python files that have changed since its stored run."""
        if self.record is None:
            return []
        digests = user_code.code_digests(self.profile)
        edited = user_code.changed_code(read_record(self.record), digests)
        stored = user_code.code_files(read_settings(self.record))
        files = user_code.code_files(self.profile)
        return [file for file in files if file.name in edited and file in stored]
