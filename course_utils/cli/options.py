"""Options that several commands share, and how flags become the settings of a profile."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from course_utils.errors import CourseError
from course_utils.profiles import OLD_OPTIONS, PROFILE_NAMES, Profile
from course_utils.tasks.registry import BUILT_IN

ProfileName = Annotated[str, Option(help=f"auto, {', '.join(PROFILE_NAMES)}, or a .toml file.")]
DATA_HELP = "A built-in task's name, a Hub dataset, or a CSV, JSON, Parquet, Excel or text file."
Task = Annotated[
    str | None,
    Option(metavar="NAME|FILE.py:task", help=f"Yours, or one of {', '.join(BUILT_IN)}."),
]
PromptTemplate = Annotated[
    str | None, Option(help="Makes the prompt from columns: 'Use {numbers} to make {target}.'")
]
Tags = Annotated[
    tuple[str, str] | None, Option(metavar="REASONING ANSWER", help="Your own tag names.")
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the Python files that a run from elsewhere names.")
]
Levels = Annotated[
    list[int] | None, Option("--level", help="Keep rows with this `level`. May be repeated.")
]
OutputDir = Annotated[Path | None, Option(help="By default, a new folder in runs.")]
ModelName = Annotated[str | None, Option(help="A Hub id, a folder, or 'tiny'.")]
ChatTemplate = Annotated[
    str | None, Option(metavar="NAME|FILE", help="For a base model: plain, chatml or a Jinja file.")
]
LearningRate = Annotated[
    float | None, Option("--learning-rate", help="At its peak. By default, it suits the model.")
]
StartFrom = Annotated[
    str | None, Option("--from", metavar="RUN", help="Train this run or adapter further.")
]
Resume = Annotated[
    bool, Option("--resume", help="Go on from the last whole checkpoint in --output-dir.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Dataset = Annotated[str | None, Option(help=DATA_HELP)]
PromptColumn = Annotated[str | None, Option(help="If it has none of the usual names.")]
AnswerColumn = Annotated[str | None, Option(help="Likewise; '' for data without answers.")]
Subset = Annotated[str | None, Option(help="A workbook's sheet, or a Hub dataset's configuration.")]
Encoding = Annotated[str | None, Option(help="Of a text file, if it is not detected.")]
RewardWeights = Annotated[
    list[float] | None, Option("--reward-weight", help="Once for each reward, in order.")
]
RewardModel = Annotated[str | None, Option(help="A sequence classifier: a Hub id or a folder.")]
RewardModelLabel = Annotated[str | None, Option(help="The label to reward, if it has several.")]
Split = Annotated[
    str | None,
    Option(help="train, validation, test, or for builtin familiar. Without it, a whole file."),
]
Difficulty = Annotated[str | None, Option(help="Of the built-in problems: easy, medium or hard.")]
SystemPrompt = Annotated[str | None, Option(help="The system message; '' for none.")]
Limit = Annotated[int | None, Option(help="Use only N rows: a random sample, the same each time.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier call wrote there.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any other profile or GRPOConfig field."),
]


def _parse(assignments: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {"grpo": {}}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise CourseError(
                f"--set takes NAME=VALUE, such as loss_type=grpo, not '{assignment}'."
            )
        try:
            value = json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except json.JSONDecodeError:
            value = text
        is_ours = name in Profile.model_fields and name != "grpo"
        if (settings if is_ours else settings["grpo"]).setdefault(name, value) != value:
            raise CourseError(f"--set gives {name} twice, with different values. Give it once.")
    return settings


def given_settings(context: Context) -> dict[str, Any]:
    """A flag that was not given is None, which leaves the profile's value alone."""
    flags = {
        name: (list(value) or None) if isinstance(value, list | tuple) else value
        for name, value in context.params.items()
        if name in Profile.model_fields
    }
    given = {name: value for name, value in flags.items() if value is not None}
    assigned = _parse(context.params.get("assignments") or [])
    for name in given.keys() & assigned.keys():
        if given[name] != assigned[name]:
            raise CourseError(f"{name} is given by its own flag and by --set. Give it once.")
    return given | assigned


def refuse_repeated_flags(command: Any, arguments: list[str]) -> None:
    """Refuses two values for an option that takes one, of which the parser would use the last."""
    options = {flag: option for option in command.params for flag in option.opts if flag[0] == "-"}
    values: dict[str, list[str]] = {}
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        if (option := options.get(flag)) is None or option.is_flag:
            continue
        given = [value] if equals else list(islice(remaining, option.nargs))
        if not option.multiple and values.setdefault(option.name, given) != given:
            raise CourseError(f"{flag} is given twice, with different values. Give it once.")


def refuse_old_flags(arguments: list[str]) -> None:
    """The parser would only say that there is no such option."""
    for flag in (argument.partition("=")[0] for argument in arguments if argument.startswith("--")):
        name = flag[2:].replace("-", "_")
        if name in OLD_OPTIONS and name not in Profile.model_fields:
            raise CourseError(f"{flag} is from older tutorials. {OLD_OPTIONS[name]}")
