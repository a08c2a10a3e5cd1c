"""A task's tools and environment, as TRL takes them, and one episode played by TRL's rules."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from types import MethodType
from typing import Any

from course_utils.errors import CourseError, first_line
from course_utils.reading.records import Row
from course_utils.reading.tool_calls import Message, as_calls
from course_utils.rewards.calling import Reward, awaited
from course_utils.tasks.tool_limits import Tool, ToolLimits

CALL_TAG = "<tool_call>"
_CALL_LINE = re.compile(rf"^{CALL_TAG}(.*)</tool_call>$", re.MULTILINE)


def tool_call(name: str, text: str = "", /, **arguments: Any) -> Message:
    """For a demonstration: a turn in which the model writes `text`, and then calls a tool.

    >>> [tool_call("calculator", expression="3 + 4"), "Answer: 7"]
    """
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": text, "tool_calls": [call]}


def with_calls_as_text(message: Message) -> str:
    """A reply's words, and then each of its calls as JSON in tags, on a line of its own."""
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    lines = [f"{CALL_TAG}{json.dumps(each, ensure_ascii=False)}</tool_call>" for each in functions]
    return "\n".join([message.get("content") or "", *lines]).strip()


def calls_in(text: str) -> list[dict[str, Any]]:
    """For the check of a row with tools of its own: each call, as its `name` and `arguments`."""
    calls = (as_calls(line) for line in _CALL_LINE.findall(text))
    return [call["function"] for listed in calls for call in listed or ()]


def _tool_names(kind: type) -> list[str]:
    methods = (name for name, _ in inspect.getmembers(kind, inspect.isfunction))
    return [name for name in methods if name not in ("reset", "get_reward") and name[0] != "_"]


class EnvironmentFault(CourseError):
    """An environment could not be made, or could not begin an episode."""


def _called(function: Callable[..., Any], what: str, /, *given: Any, **arguments: Any) -> Any:
    try:
        return function(*given, **arguments)
    except Exception as error:
        raise EnvironmentFault(
            f"{what} failed: {type(error).__name__}: {first_line(error)}. Mend it, and try again."
        ) from error


@dataclass(frozen=True, eq=False)
class Toolbox:
    """It is false if there are no tools and no environment."""

    functions: Sequence[Tool] = ()
    environment: Callable[[], Any] | None = None
    limits: ToolLimits = ToolLimits()  # noqa: RUF009 - it is frozen

    def __bool__(self) -> bool:
        return bool(self.functions or self.environment)

    @cached_property
    def _tools(self) -> list[Tool]:
        return [self.limits.applied_to(tool) for tool in self.functions]

    @cached_property
    def _kind(self) -> Any:
        factory: Any = self.environment
        kind = factory if isinstance(factory, type) else type(_called(factory, "The environment"))
        if not callable(getattr(kind, "reset", None)):
            raise CourseError(f"The environment {kind.__name__} needs a reset(self, **row) method.")
        return kind

    @cached_property
    def _limited_kind(self) -> type:
        """The rubric brings `get_reward`, to evaluation too. As a property, TRL overlooks it."""
        kind = self._kind
        methods = {name: self.limits.applied_to(getattr(kind, name)) for name in _tool_names(kind)}

        def reset(environment: Any, /, **row: Any) -> str | None:
            seen = _called(kind.reset, "The environment's reset", environment, **deepcopy(row))
            if not (seen is None or isinstance(seen, str)):
                raise EnvironmentFault(
                    f"The environment's reset must return text or None, not {seen!r:.60}."
                )
            return seen

        methods["reset"] = reset
        hidden = property(lambda environment: MethodType(kind.get_reward, environment))
        return type(kind.__name__, (kind,), {**methods, "get_reward": hidden, "__slots__": ()})

    def new_environment(self) -> Any:
        if self.environment is None:
            return None
        made = _called(self.environment, "The environment")
        object.__setattr__(made, "__class__", self._limited_kind)
        return made

    def tools_of(self, environment: Any) -> list[Tool]:
        names = [] if environment is None else _tool_names(type(environment))
        return [*self._tools, *(getattr(environment, name) for name in names)]

    @cached_property
    def reward(self) -> Reward | None:
        """The environment's own `get_reward`, as a reward function."""
        if self.environment is None or not hasattr(kind := self._kind, "get_reward"):
            return None

        def reward(environments: Sequence[Any], **_: Any) -> list[Any]:
            return [awaited(kind.get_reward(each)) for each in environments]

        reward.__name__ = kind.__name__
        vars(reward).update(users_code=kind.get_reward, is_the_environments=True)
        return reward

    def trl_arguments(self) -> dict[str, Any]:
        """For `GRPOTrainer`. Its config takes `limits.turns` as max_tool_calling_iterations."""
        factory = self.new_environment if self.environment else None
        return {"tools": list(self._tools) or None, "environment_factory": factory}


class Episode:
    """One attempt at a row: its prompt, an environment of its own, and the messages so far."""

    def __init__(self, toolbox: Toolbox, row: Row) -> None:
        self.environment = toolbox.new_environment()
        self.tools = toolbox.tools_of(self.environment)
        self.prompt: list[Message] = row["prompt"]
        self.messages: list[Message] = []
        if self.environment is not None and (seen := self.environment.reset(**row)):
            *earlier, last = self.prompt
            self.prompt = [*earlier, last | {"content": last["content"] + seen}]

    def _result(self, name: str, arguments: Any) -> Any:
        try:
            if (tool := next((t for t in self.tools if t.__name__ == name), None)) is None:
                raise ValueError(f"Tool {name} not found.")
            return awaited(tool(**arguments))
        except Exception as error:
            return {"error": str(error)}

    def results(self, message: Message) -> list[Message]:
        """Runs each tool that the message calls."""
        calls = (call["function"] for call in message.get("tool_calls") or ())
        return [
            {"role": "tool", "name": name, "content": str(self._result(name, call["arguments"]))}
            for call in calls
            for name in [call["name"]]
        ]

    def replay(self, turns: Sequence[str | Message]) -> None:
        """Plays the model's part from a demonstration. The tools really run."""
        for turn in turns:
            message = {"role": "assistant", "content": turn} if isinstance(turn, str) else turn
            if message["role"] == "assistant":
                self.messages += [message, *self.results(message)]
