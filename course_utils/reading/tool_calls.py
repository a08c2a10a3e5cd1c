"""Tools and calls as published data has them, put in the form that chat templates take."""

import json
import re
from typing import Any

from course_utils.errors import CourseError

Message = dict[str, Any]
TOOLS = "tools"  # the column, and the key under which a prompt's last message carries it


def _decoded(value: Any) -> Any:
    """Decode a value that is JSON as text, as a spreadsheet's cell or OpenAI's `arguments` is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _functions(value: Any) -> list[dict[str, Any]] | None:
    """Return the named objects in a value, with or without OpenAI's wrapping, or else None."""
    listed = _decoded(value)
    listed = [listed] if isinstance(listed, dict) else listed
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        return None
    functions = [each.get("function") or each for each in listed]
    are_named = all(
        isinstance(f, dict) and isinstance(f.get("name") or None, str) for f in functions
    )
    return functions if are_named else None


def _without_gaps(schema: Any) -> Any:
    """A schema without the nulls by which Parquet fills in the other rows' fields."""
    if isinstance(schema, list):
        return [_without_gaps(each) for each in schema]
    if isinstance(schema, dict):
        return {key: _without_gaps(each) for key, each in schema.items() if each is not None}
    return schema


def as_tools(value: Any) -> list[dict[str, Any]] | None:
    """The JSON schemas of the tools in a cell, or None if it holds something else."""
    functions = _functions(value)
    if not functions or not all(each.keys() & {"parameters", "description"} for each in functions):
        return None
    return [{"type": "function", "function": _without_gaps(each)} for each in functions]


def as_calls(value: Any) -> list[dict[str, Any]] | None:
    """A message's `tool_calls`, with their arguments as objects, or None if it is not that."""
    calls = []
    for function in _functions(value) or ():
        arguments = _decoded(function.get("arguments") or {})
        if not isinstance(arguments, dict):
            return None
        function = {"name": function["name"], "arguments": _without_gaps(arguments)}
        calls.append({"type": "function", "function": function})
    return calls or None


def offer_tools(chats: list[list[Message]], cells: list[Any], places: list[str]) -> None:
    """Give each chat the tools in its cell, unless the column is not one of tool schemas."""
    offered = [as_tools(cell) for cell in cells]
    is_meant = any(re.search(r"""["']parameters["']:""", str(cell)) for cell in cells)
    if not (any(offered) or is_meant):
        return
    for chat, tools, cell, place in zip(chats, offered, cells, places, strict=True):
        if tools:
            chat[-1][TOOLS] = tools
        elif _decoded(cell):
            raise CourseError(
                f"{place} has tools that cannot be read. Give a list of JSON schemas, each with "
                "a 'name' and its 'parameters'."
            )


def has_own_tools(prompt: Any) -> bool:
    return not isinstance(prompt, str) and any(TOOLS in message for message in prompt)


def involves_tools(prompt: Any) -> bool:
    """Whether a prompt offers tools of its own, or has calls in its history."""
    if isinstance(prompt, str):
        return False
    return has_own_tools(prompt) or any(message.get("tool_calls") for message in prompt)
