"""The commands that look at a task before any training: data and audit."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Exit, Option

from course_utils.audit.probes import STYLES
from course_utils.audit.trials import audit_profile
from course_utils.cli import options
from course_utils.cli.options import Settings, setting_flags
from course_utils.data import profile_rows
from course_utils.errors import CourseError
from course_utils.profiles import Profile, load_profile
from course_utils.tasks.recipe import with_settings
from course_utils.tasks.registry import BUILT_IN


@setting_flags("task", "split", "difficulty", "levels", "system_prompt", *options.READING)
def data(
    settings: Settings,
    dataset: Annotated[
        str | None, Argument(help=Profile.model_fields["dataset"].description)
    ] = None,
    profile: options.ProfileName = "cpu",
    limit: Annotated[int | None, Option(help="Read only the first N rows.")] = None,
) -> None:
    """Print the rows as they will be trained on, as JSON Lines."""
    if not (dataset or "task" in settings):
        raise CourseError("Name the data to print, such as a file, or give a --task.")
    chosen = with_settings(load_profile(profile), dataset=dataset, **settings)
    with redirect_stdout(sys.stderr):  # a task's file may print
        rows = profile_rows(chosen, chosen.split, limit)
    for row in rows:
        print(json.dumps(row, default=str))


def _tokenizer(name: str | None) -> Any:
    if name is None:
        return None
    from course_utils.models import quiet_libraries
    from course_utils.models.sources import find_model

    source = find_model(name)
    quiet_libraries()
    from course_utils.models.loader import load_tokenizer

    return load_tokenizer(source)


@setting_flags(
    "task",
    "dataset",
    "reward_model",
    "reward_model_label",
    "reward_weights",
    "tags",
    *options.READING,
)
def audit(
    settings: Settings,
    rewards: Annotated[
        list[str] | None, Argument(metavar="FILE.py:FUNCTION...", help="Or built-in names.")
    ] = None,
    profile: Annotated[
        str | None, Option(help="Audit this profile's rewards, on its data.")
    ] = None,
    style: Annotated[str | None, Option(help=f"How answers look: {', '.join(STYLES)}.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="A model whose tokenizer the text passes.")
    ] = None,
    plain: Annotated[bool, Option("--plain", help="Pass strings, not chat messages.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Try reward functions against known exploits. The exit status is 1 if there is a finding."""
    if not (rewards or profile or settings.keys() & {"reward_model", "task"}):
        raise CourseError("Name the rewards as FILE.py:FUNCTION, or give a --task or a --profile.")
    has_own_rows = "dataset" in settings
    if profile and settings.get("task") in BUILT_IN:  # the profile's rewards, on that task's rows
        settings = {"dataset": settings.pop("task")} | settings
    chosen = with_settings(load_profile(profile or "cpu"), rewards=rewards or None, **settings)
    judge = None
    with redirect_stdout(sys.stderr):  # a reward function may print
        if chosen.reward_model:
            from course_utils.models import load_reward_model

            judge = load_reward_model(chosen.reward_model, label=chosen.reward_model_label)
        how: Any = {"style": style, "tokenizer": _tokenizer(tokenizer), "chat": not plain}
        report = audit_profile(chosen, judge, real_rows=has_own_rows, **how)
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    raise Exit(0 if report.passed else 1)
