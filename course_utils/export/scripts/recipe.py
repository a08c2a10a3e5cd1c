"""Finding the recipe to export, and making sure that a run's files are still what it used."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError
from course_utils.models.sources import find_model
from course_utils.profiles import Profile
from course_utils.profiles.settings import OF_A_TASK
from course_utils.reading.records import Row
from course_utils.runs.checkpoints import digest_of
from course_utils.runs.folder import RECORD, WARM_START, read_record, read_settings
from course_utils.tasks import Task, code
from course_utils.tasks.registry import facts_about
from course_utils.training.starting import Destination, resolve_settings

_CHANGE_THE_ROWS = {*OF_A_TASK, "task", "split", "difficulty", "start_from", "warm_start"}


def record_of(run: str | Path) -> Path:
    """Find the record of a run, which need not have finished, or of a model that came from one."""
    own = Path(run).expanduser() / RECORD
    if (record := own if own.exists() else find_model(run).trained_with) is None:
        raise CourseError(f"{run} has no record of its training. Give a run, or a --profile.")
    return record


def recorded_recipe(
    record: Path, trust_code: bool, settings: Mapping[str, Any]
) -> tuple[Profile, Task]:
    """Return a run's profile and task, with `settings` changed. Edited code is refused."""
    recorded, stored = read_settings(record), read_record(record)
    if not settings.get("task"):
        files = code.code_files(recorded, rewards=not settings.get("rewards"))
        code.require_trusted(record, files, trust_code=trust_code)
        changed = code.changed_code(stored, code.code_digests(recorded))
        if edited := [file for file in files if file.name in changed]:
            raise CourseError(
                f"{edited[0]} or a file that it imports has changed since the run. Put the old "
                "code back, or name it with --task or --reward to export it as it is now."
            )
    if stored.get("method") == WARM_START:
        recorded = recorded.replace(warm_start=True)
    return resolve_settings(recorded, Destination(), **settings)


def require_same_rows(
    record: Path, profile: Profile, rows: list[Row], settings: Mapping[str, Any]
) -> None:
    """Refuse the user's data if it has changed since the run, unless it was named again."""
    from course_utils.training.builder import as_dataset

    stored = read_record(record)
    asked = {name for name, value in settings.items() if value is not None}
    # A warm start's digest is of its tokens, and the first release's is of fewer columns.
    if stored.get("method") != "grpo" or "code" not in stored or not stored.get("rows_digest"):
        return
    if facts_about(profile) or asked & _CHANGE_THE_ROWS:
        return
    if digest_of(as_dataset(rows)) != stored["rows_digest"]:
        flag = "--task" if profile.dataset == profile.task else "--dataset"
        raise CourseError(
            f"The rows of {profile.dataset} have changed since the run. Put the old ones back, or "
            f"name it with {flag} to export them as they are now."
        )
