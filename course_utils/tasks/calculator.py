"""The task `calculator`: the stories of `steps`, with a tool that does the arithmetic.

Most of its training stories come from `word_problems` instead, and may have several quantities.
"""

import ast
import re
from dataclasses import replace
from typing import Any

from course_utils.reading.records import Row
from course_utils.tasks import steps
from course_utils.tasks.countdown import value_of
from course_utils.tasks.task import BuiltIn
from course_utils.tasks.tools import tool_call

_WRITTEN_SHARE = 0.7


def calculator(expression: str) -> str:
    """Works out a sum.

    Args:
        expression: Whole numbers with + - * / and brackets, such as "12 + 5".
    """
    if not re.fullmatch(r"[0-9+\-*/() ]{1,200}", expression := str(expression).strip()):
        raise ValueError("use only whole numbers, + - * / and brackets")
    value = value_of(ast.parse(expression, mode="eval").body, [])
    return str(value) if value.denominator == 1 else f"{float(value):.10g}"


def _rows(split: str, difficulty: str) -> list[Row]:
    return steps.story_rows(split, difficulty, _WRITTEN_SHARE if split == "train" else 0)


def _demonstration(row: Row) -> list[Any]:
    lines = re.findall(r"(.+): (.+) = \d+", row["working"])
    calls = [tool_call("calculator", words, expression=expression) for words, expression in lines]
    return [*calls, f"Answer: {row['answer']}"]


BUILT_IN = BuiltIn(
    replace(
        steps.BUILT_IN.task,
        rows=_rows,
        tools=[calculator],
        demonstrate=_demonstration,
        max_new_tokens=256,
    ),
    prompt_tokens=140,
    is_generated=True,
)
