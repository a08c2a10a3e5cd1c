"""Rows for training and evaluation, from a built-in task or a user's data. See docs/data.md."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from course_utils.profiles import Profile
from course_utils.reading.columns import chat_prompt
from course_utils.reading.records import Row
from course_utils.tasks.arithmetic import Problem, word_problems
from course_utils.tasks.bookings import write_bookings
from course_utils.tasks.own_file import field_rows
from course_utils.tasks.recipe import task_of
from course_utils.tasks.task import Task

__all__ = [
    "Problem",
    "Row",
    "chat_prompt",
    "field_rows",
    "load_rows",
    "profile_rows",
    "word_problems",
    "write_bookings",
]


def load_rows(
    dataset: str | Path | Iterable[Any] = "builtin",
    split: str | None = None,
    *,
    system_prompt: str = "",
    difficulty: str = "medium",
    limit: int | None = None,
    prompt_column: str | None = None,
    answer_column: str | None = None,
    subset: str | None = None,
    encoding: str | None = None,
) -> list[Row]:
    """The rows of a built-in task, a file, a Hub dataset, or a list of prompts or dictionaries.

    With no `split`, a dataset gives its training rows, and a file or list every row in order.
    `system_prompt` goes before each prompt that has none of its own.
    """
    return Task(
        dataset,
        rewards=[],
        system_prompt=system_prompt,
        difficulty=difficulty,
        prompt_column=prompt_column,
        answer_column=answer_column,
        subset=subset,
        encoding=encoding,
    ).load(split, limit)


def profile_rows(profile: Profile, split: str | None, limit: int | None = None) -> list[Row]:
    """The rows of the profile's task, with the profile's columns, system prompt and difficulty."""
    return task_of(profile).load(split, limit)
