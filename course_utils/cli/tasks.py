"""The commands that look at a task before any training: data and audit."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from course_utils.auditing.job import audit_profile
from course_utils.auditing.probes import STYLES
from course_utils.cli import options
from course_utils.data import profile_rows
from course_utils.errors import CourseError
from course_utils.profiles import load_profile
from course_utils.tasks.registry import BUILT_IN, with_settings


def data(
    context: Context,
    dataset: Annotated[str | None, Argument(help=options.DATA_HELP)] = None,
    task: options.Task = None,
    profile: options.ProfileName = "cpu",
    split: options.Split = None,
    limit: Annotated[int | None, Option(help="Read only the first N rows.")] = None,
    difficulty: options.Difficulty = None,
    levels: options.Levels = None,
    system_prompt: options.SystemPrompt = None,
    prompt_template: options.PromptTemplate = None,
    prompt_column: options.PromptColumn = None,
    answer_column: options.AnswerColumn = None,
    subset: options.Subset = None,
    encoding: options.Encoding = None,
) -> None:
    """Print the rows as they will be trained on, as JSON Lines."""
    if not (dataset or task):
        raise CourseError("Name the data to print, such as a file, or give a --task.")
    settings = with_settings(load_profile(profile), **options.given_settings(context))
    with redirect_stdout(sys.stderr):  # a task's file may print
        rows = profile_rows(settings, settings.split, limit)
    for row in rows:
        print(json.dumps(row, default=str))


def _tokenizer(name: str | None) -> Any:
    if name is None:
        return None
    from course_utils.models import quiet_libraries
    from course_utils.models.sources import find_model

    source = find_model(name)
    quiet_libraries()
    from course_utils.models.loading import load_tokenizer

    return load_tokenizer(source)


def audit(
    context: Context,
    rewards: Annotated[
        list[str] | None, Argument(metavar="FILE.py:FUNCTION...", help="Or built-in names.")
    ] = None,
    task: options.Task = None,
    profile: Annotated[
        str | None, Option(help="Audit this profile's rewards, on its data.")
    ] = None,
    reward_model: options.RewardModel = None,
    reward_model_label: options.RewardModelLabel = None,
    reward_weights: options.RewardWeights = None,
    dataset: Annotated[str | None, Option(help="Try its rows, not the task's.")] = None,
    prompt_template: options.PromptTemplate = None,
    prompt_column: options.PromptColumn = None,
    answer_column: options.AnswerColumn = None,
    subset: options.Subset = None,
    encoding: options.Encoding = None,
    style: Annotated[str | None, Option(help=f"How answers look: {', '.join(STYLES)}.")] = None,
    tags: options.Tags = None,
    tokenizer: Annotated[
        str | None, Option(help="A model whose tokenizer the text passes.")
    ] = None,
    plain: Annotated[bool, Option("--plain", help="Pass strings, not chat messages.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Try reward functions against known exploits. The exit status is 1 if there is a finding."""
    if not (rewards or profile or reward_model or task):
        raise CourseError("Name the rewards as FILE.py:FUNCTION, or give a --task or a --profile.")
    given = options.given_settings(context)
    if profile and task in BUILT_IN:  # the profile's rewards, on that task's rows
        given = {"dataset": given.pop("task")} | given
    settings, judge = with_settings(load_profile(profile or "cpu"), **given), None
    with redirect_stdout(sys.stderr):  # a reward function may print
        if settings.reward_model:
            from course_utils.models import load_reward_model

            judge = load_reward_model(settings.reward_model, label=settings.reward_model_label)
        how: Any = {"style": style, "tokenizer": _tokenizer(tokenizer), "chat": not plain}
        report = audit_profile(settings, judge, real_rows=dataset is not None, **how)
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    raise Exit(0 if report.passed else 1)
