"""What an evaluation is of: the task that the model was trained on, and the rows to ask."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError, first_line
from course_utils.evaluation.marking import Script
from course_utils.models.sources import ModelSource, find_model
from course_utils.profiles import Profile, load_profile
from course_utils.profiles.settings import READ_SETTINGS
from course_utils.reading.columns import question_key
from course_utils.reading.records import Row
from course_utils.reading.sources import marked_splits, training_rows
from course_utils.rewards import Rubric
from course_utils.rewards.calling import Reward
from course_utils.rewards.checking import require_golds
from course_utils.runs.folder import read_record
from course_utils.tasks import code
from course_utils.tasks.checks import Check, gives_answer
from course_utils.tasks.registry import can_hold_out, facts_about, task_of, with_settings
from course_utils.tasks.task import CORRECTNESS, Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user asked for. Whatever is None or empty comes from the run."""

    settings: dict[str, Any]  # the task, and fields of a profile
    split: str | None
    limit: int | None
    rewards: Sequence[str | Reward]
    reward_weights: Sequence[float]
    reward_model: str | None
    reward_model_label: str | None
    has_checker: bool
    trust_code: bool

    @property
    def names_rewards(self) -> bool:
        return bool(self.rewards or self.reward_model)


@dataclass(frozen=True)
class Exam:
    profile: Profile
    task: Task
    split: str | None
    rows: list[Row]
    check: Check | None
    is_rewarded: bool

    @property
    def max_new_tokens(self) -> int:
        return max(self.profile.eval_max_new_tokens, self.task.max_new_tokens or 0)

    def rubric(self, scripts: Sequence[Script], device: str) -> Rubric | None:
        """For these replies, whose own last tokens show which tokens end a reply."""
        if not self.is_rewarded:
            return None
        from course_utils.models.judging import profile_rubric

        profile = self.profile.model_copy(update={"device": device})
        ends = {r.token_ids[-1] for script in scripts for r in script.replies if not r.cut_off}
        return profile_rubric(profile, self.task, ends, scripts[0].tags)


def profile_for(model: object, run: ModelSource | None) -> Profile:
    """That of the run, or a built-in one for a model with no record of its training."""
    return (run and run.profile) or load_profile("tiny" if model == "tiny" else "cpu")


def _split(request: Request, profile: Profile, task: Task, is_runs_task: bool) -> str | None:
    """Held-out rows where there are any. A file that the caller names is used whole."""
    if request.split or not task._is_one_table:
        return request.split or "test"
    if request.settings["dataset"] is not None:
        return None
    if not is_runs_task:
        return "test" if can_hold_out(task) else None
    if profile.split is not None:
        return "validation" if profile.split == "test" else "test"
    marked = marked_splits(task.load())
    if held_out := next((split for split in ("test", "validation") if split in marked), None):
        return held_out
    raise CourseError(
        f"The run was trained on every row of {Path(profile.dataset).name}, so none is left to "
        "test it on. Give other rows with --dataset, or train again with --split train."
    )


def _vouched_for(run: ModelSource | None, profile: Profile, request: Request, **which: Any) -> None:
    """Of the code that the run names, what this exam would run must be there, and trusted."""
    if run is None or run.trained_with is None or run.profile is None:
        return
    files = [f for f in code.code_files(profile, **which) if f in code.code_files(run.profile)]
    code.require_trusted(run.trained_with, files, trust_code=request.trust_code)
    digests = {n: d for n, d in code.code_digests(profile).items() if n in {f.name for f in files}}
    for name in code.changed_code(read_record(run.trained_with), digests):
        logger.warning("%s has changed since training. It is used as it is now.", name)


def set_exam(profile: Profile, run: ModelSource | None, request: Request) -> Exam:
    recorded, is_task_given = profile, request.settings["task"] is not None
    if request.settings["dataset"] is not None:  # the run's columns are those of its own data
        profile = profile.model_copy(update=dict.fromkeys(READ_SETTINGS))
    profile = with_settings(profile, **request.settings)
    if not is_task_given:
        _vouched_for(run, profile, request, rewards=False)
    task = task_of(profile)
    if request.names_rewards:
        judge = {key: getattr(request, key) for key in ("reward_model", "reward_model_label")}
        profile = profile.model_copy(update=judge)
        task = replace(task, rewards=list(request.rewards), reward_weights=None)
    if request.reward_weights:
        task = replace(task, reward_weights=request.reward_weights)

    split = _split(
        request, profile, task, is_runs_task=run is not None and profile.task == recorded.task
    )
    needs_answers, known = task._needs_answer and not request.has_checker, facts_about(profile)
    if needs_answers and known and known.task.check is None:
        raise CourseError(
            f"A reply in {profile.dataset} has no single right answer, so there is no accuracy. "
            "Compare mean reward with --reward, or choose another --dataset."
        )
    rows, check = task.sample(split, request.limit), task.check
    task.groups_of(rows)
    if needs_answers and "answer" not in rows[0]:
        raise CourseError(
            f"{profile.dataset} has no 'answer' column that can be checked. "
            "Add one, or compare mean reward with --reward or --reward-model."
        )
    if check is gives_answer and ("answer" not in rows[0] or (known and not known.task.check)):
        check = None
    elif check is gives_answer and not request.has_checker:
        require_golds(rows, profile.dataset)

    # A reward that is only the check again would add nothing to the accuracy.
    is_rewarded = bool(profile.reward_model) or list(task._listed_rewards) not in (
        [CORRECTNESS],
        [],
    )
    is_rewarded |= request.names_rewards or bool(request.reward_weights)
    is_optional = (check is not None or request.has_checker) and not request.names_rewards
    try:
        if is_rewarded and len(rows) < 2:
            raise CourseError("A mean reward has no interval on one row. Give two or more.")
        if is_rewarded and not request.names_rewards:
            _vouched_for(run, profile.model_copy(update={"task": None}), request)
        if is_rewarded:
            task = task._with_rewards_loaded()
            task._require_scorable(rows, profile.dataset, judges=bool(profile.reward_model))
        if is_rewarded and profile.reward_model:
            find_model(profile.reward_model)
    except CourseError as error:
        if not is_optional:
            raise
        logger.warning("Only accuracy is reported, and not the run's rewards. %s", error)
        is_rewarded = False
    return Exam(profile, task, split, rows, check, is_rewarded)


def count_trained_on(exam: Exam, model: ModelSource | None, who: str, trust: bool) -> int | None:
    """How many of the rows are in the model's training data, with a warning. None if unknown."""
    if model is None or model.trained_with is None or (trained := model.profile) is None:
        return None
    ours, theirs = facts_about(exam.profile), facts_about(trained)
    if ours and theirs and ours is not theirs:
        return 0  # they share nothing, so neither is downloaded to find that out
    try:
        if trained.task != exam.profile.task:
            files = code.code_files(trained, rewards=False)
            code.require_trusted(model.trained_with, files, trust_code=trust)
        seen = set(map(question_key, training_rows(task_of(trained).load(trained.split))))
    except CourseError as error:
        reason = first_line(error).partition(". ")[0]
        logger.warning("Cannot check these rows against the %s's training data: %s.", who, reason)
        return None
    if count := sum(question_key(row) in seen for row in exam.rows):
        logger.warning(
            "%d of these %d rows are in the data that the %s was trained on, so the score will "
            "flatter it. Give other rows with --dataset, or train with --split train.",
            *(count, len(exam.rows), who),
        )
    return count
