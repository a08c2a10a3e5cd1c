"""The task `bfcl`: make the right call to a request's own tool, or none if the tool does not fit.

The rows are two parts of the Berkeley Function Calling Leaderboard. The
check follows that leaderboard's rules, but is not its code.
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError
from course_utils.reading.downloads import on_github, public_file
from course_utils.reading.records import Row
from course_utils.reading.tool_calls import as_calls
from course_utils.tasks.task import BuiltIn, Task
from course_utils.tasks.tools import CALL_TAG, calls_in

_REPOSITORY, _COMMIT = "ShishirPatil/gorilla", "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8"
_FOLDER = "berkeley-function-call-leaderboard/bfcl_eval/data"
_SIMPLE, _IRRELEVANT = "BFCL_v4_simple_python.json", "BFCL_v4_irrelevance.json"
_ANSWERS = f"possible_answer/{_SIMPLE}"
_CHECKSUMS = {
    _SIMPLE: "82dd63ba502eb2520c6b5d1d9a5c4b590e03ff261565175561f6228a367d1991",
    _IRRELEVANT: "2b6ed4c2e992cdcf5f1678a701851f944bef7550ee026ed1ddb89efed5be01a6",
    _ANSWERS: "90cd5bc653690ee8e459b5b3f3fc9458606f7f3fcbf795bb51b7dc581f8c86dc",
}
_JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
_MAY_BE_LEFT_OUT = ""  # among an argument's accepted values


def _file(name: str) -> Path:
    download = on_github(_REPOSITORY, _COMMIT, f"{_FOLDER}/{name}", f"sha256:{_CHECKSUMS[name]}")
    return public_file(f"bfcl/{name}", download)


@cache
def _records(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def _as_json_schema(schema: Any) -> Any:
    """The schema with JSON's names for types, where the data has Python's."""
    if not isinstance(schema, dict):
        return schema
    renamed = {key: _as_json_schema(value) for key, value in schema.items()}
    if isinstance(kind := schema.get("type"), str):
        renamed["type"] = _JSON_TYPES.get(kind, kind)
    return renamed


def _rows(split: str) -> list[Row]:
    """Level 1 is a request that the tool fits, and level 2 one that it does not."""
    if split != "test":
        raise CourseError(
            "bfcl is for testing only. To train with its check, add rows of your own: --dataset."
        )
    accepted = {each["id"]: each["ground_truth"] for each in _records(_file(_ANSWERS))}
    return [
        {
            "prompt": record["question"][0],
            "tools": [_as_json_schema(function) for function in record["function"]],
            "accepted": accepted[record["id"]] if level == 1 else [],
            "level": level,
        }
        for level, name in ((1, _SIMPLE), (2, _IRRELEVANT))
        for record in _records(_file(name))
    ]


def _plain(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def _is_value(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(given, dict) and _are_accepted(given, wanted)
    if isinstance(wanted, list):
        is_as_long = isinstance(given, list) and len(given) == len(wanted)
        return is_as_long and all(map(_is_value, given, wanted))
    if isinstance(wanted, str):
        return isinstance(given, str) and _plain(given) == _plain(wanted)
    return given == wanted and isinstance(given, bool) == isinstance(wanted, bool)


def _are_accepted(arguments: dict[str, Any], accepted: dict[str, list[Any]]) -> bool:
    """Whether each argument has one of its accepted values, and none that is needed is missing."""
    needed = {name for name, values in accepted.items() if _MAY_BE_LEFT_OUT not in values}
    return needed <= arguments.keys() and all(
        any(_is_value(given, wanted) for wanted in accepted.get(name, ()))
        for name, given in arguments.items()
    )


def _only(value: Any) -> Any:
    """A value in the form of an accepted one, with no alternatives inside it."""
    if isinstance(value, dict):
        return {name: [_only(each)] for name, each in value.items()}
    return [_only(each) for each in value] if isinstance(value, list) else value


def _accepted_calls(row: Row) -> list[dict[str, Any]]:
    """Each call that should be made, as {name: {argument: its accepted values}}."""
    if (accepted := row.get("accepted")) is not None:
        return json.loads(accepted) if isinstance(accepted, str) else accepted
    calls = as_calls(row["tool_calls"]) or []
    return [{call["function"]["name"]: _only(call["function"]["arguments"])} for call in calls]


def makes_the_accepted_calls(text: str, row: Row) -> bool:
    """Whether the reply makes the right calls in order or, if none is due, answers in words."""
    wanted, made = _accepted_calls(row), calls_in(text)
    if not wanted:
        return bool(text) and CALL_TAG not in text
    if not len(made) == text.count(CALL_TAG) == len(wanted):
        return False
    return all(
        call["name"] in accepted and _are_accepted(call["arguments"], accepted[call["name"]])
        for call, accepted in zip(made, wanted, strict=True)
    )


BUILT_IN = BuiltIn(
    Task(_rows, check=makes_the_accepted_calls, max_new_tokens=256), prompt_tokens=350
)
