"""A task's check: the usual one, and making a reward of any."""

from collections.abc import Callable, Collection, Sequence
from functools import wraps
from numbers import Real
from typing import Any

from course_utils.reading.names import TRL_ARGUMENTS
from course_utils.reading.records import Columns, Row
from course_utils.reading.tool_calls import has_own_tools
from course_utils.rewards.checker import Verdict, is_correct
from course_utils.rewards.completions import Tags
from course_utils.rewards.rubric import (
    Reward,
    awaited,
    reward_name,
)
from course_utils.tasks.tools import with_calls_as_text

Check = Callable[[str, Row], bool]


def gives_answer(text: str, row: Row) -> bool:
    """The usual check: the reply gives the row's `answer`, as `is_correct` judges it."""
    return is_correct(text, row.get("answer", ""), question=row.get("prompt", ""))


def check_as_reward(check: Check, tags: Tags) -> Reward:
    """A reward of 1 for each reply that passes the check, and 0 for each that does not."""

    def text_of(completion: Any, row: Row) -> str:
        if has_own_tools(row["prompt"]) and not isinstance(completion, str):
            completion = with_calls_as_text(completion[-1])  # nothing runs them, so they are judged
        return tags.after_thinking(completion)

    def verdict(text: str, row: Row) -> float:
        given = awaited(check(text, row))
        if isinstance(given, Verdict):
            given = given.correct
        # Such a value counts as true whatever it says, as (False, "why") does.
        is_misleading = isinstance(given, Collection) or (isinstance(given, Real) and given != 1)
        if is_misleading and given:
            raise TypeError(f"a check must return True or False, not {given!r:.40}")
        return float(bool(given))

    @wraps(check)
    def reward(prompts: Sequence[Any], completions: Sequence[Any], **given: Any) -> list[float]:
        columns = {name: given[name] for name in given if name not in TRL_ARGUMENTS}
        columns["prompt"] = prompts
        if environments := columns.pop("environments", None):
            columns["environment"] = environments
        rows = [Columns({n: v[place] for n, v in columns.items()}) for place in range(len(prompts))]
        return [
            verdict(text_of(each, row), row) for each, row in zip(completions, rows, strict=True)
        ]

    reward.__name__ = reward_name(check).replace("<lambda>", "check")
    del reward.__wrapped__  # or `inspect` would take the check's signature for the reward's
    reward.users_code = check  # type: ignore[attr-defined]
    return reward
