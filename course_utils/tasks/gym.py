"""The tasks `reasoning-gym:NAME`: generated puzzles from the reasoning-gym library.

Several of its scorers pass the model's text to `eval`, and its usual one pays for "17" when the
answer is "7". So an answer is right if it is the library's own, or if the puzzle's scorer gives it
full marks inside the sandbox.
"""

import atexit
import json
import math
import select
import zlib
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

from course_utils.errors import CourseError, did_you_mean, require_one_of
from course_utils.reading.records import Row
from course_utils.rewards.grammar import marked_answer
from course_utils.rewards.sandbox import has_sandbox, sandboxed, why_no_sandbox
from course_utils.tasks.task import Task

PREFIX = "reasoning-gym:"
_SPLITS = {"train": range(2, 10), "validation": [0], "test": [1]}
_PUZZLES = 2000
_SLOW_TO_MAKE = {"knight_swap": 200, "quantum_lock": 500}  # 2,000 would take over ten minutes
_SECONDS = 60  # the scorer has a shorter limit of its own; this one allows for starting up


def _literal(value: Any) -> Any:
    """A value whose `repr` can be read back. JSON would lose the tuples that some scorers need."""
    if isinstance(value, dict):
        return {_literal(key): _literal(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_literal, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value if value is None or type(value) in (bool, int) else str(value)


@cache
def _puzzles(name: str) -> list[Row]:
    import reasoning_gym

    entries = reasoning_gym.create_dataset(name, size=_SLOW_TO_MAKE.get(name, _PUZZLES), seed=0)
    rows = {
        entry["question"]: {
            "question": entry["question"],
            "solution": "" if entry["answer"] is None else str(entry["answer"]),
            "entry": repr(_literal(entry)),
        }
        for entry in entries
    }
    return list(rows.values())


def _rows(name: str, split: str) -> list[Row]:
    """The question decides its split. Different seeds would give many of the same questions."""
    require_one_of("split", split, _SPLITS)
    return [r for r in _puzzles(name) if zlib.crc32(r["question"].encode()) % 10 in _SPLITS[split]]


class _SandboxedScorer:
    """One sandbox serves every answer, because the library is slow to import."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._process: Any = None
        atexit.register(self._stack.close)

    def _next_line(self) -> bytes:
        """What the sandbox says next. If it says nothing in time, it is closed."""
        has_spoken = select.select([self._process.stdout], [], [], _SECONDS)[0]
        if not (line := self._process.stdout.readline(10) if has_spoken else b""):
            self._stack.close()
            self._process = None
        return line

    def gives_full_marks(self, name: str, answer: str, entry: str) -> bool:
        if self._process is None:
            self._process = self._stack.enter_context(sandboxed("puzzles", 4096))
            if not self._next_line():
                raise CourseError(
                    "reasoning-gym cannot be loaded inside the sandbox, which sees only this "
                    "Python's own packages. Install it there: pip install reasoning-gym"
                )
        with suppress(OSError):
            self._process.stdin.write(f"{json.dumps([name, answer, entry])}\n".encode())
        return self._next_line() == b"true\n"


_scorer = cache(_SandboxedScorer)


def _answer_in(text: str) -> str:
    _, opened, rest = text.rpartition("<answer>")
    return (rest.partition("</answer>")[0] if opened else marked_answer(text) or text).strip()


@cache
def task_called(name: str) -> Task:
    try:
        from reasoning_gym.dataset import ProceduralDataset
        from reasoning_gym.factory import DATASETS
    except ImportError:
        raise CourseError("This task needs a library. Run: pip install reasoning-gym") from None
    if name not in (names := sorted(DATASETS.keys() - {"composite"})):
        hint = did_you_mean(name, names) or f" It has {', '.join(names[:8])} and more."
        raise CourseError(f"reasoning-gym has no task '{name}'.{hint}")
    has_scorer = DATASETS[name][0].score_answer is not ProceduralDataset.score_answer
    if has_scorer and not has_sandbox():
        raise CourseError(
            f"Answers to {name} are judged by its own scorer, which may run the model's text, "
            f"and so needs bubblewrap. {why_no_sandbox()}"
        )

    def is_solved(text: str, row: Row) -> bool:
        if not (answer := _answer_in(text)):
            return False
        if answer.split() == row["solution"].split():
            return True
        return has_scorer and _scorer().gives_full_marks(name, answer, row["entry"])

    return Task(
        partial(_rows, name),
        system_prompt="Solve the puzzle. Give your final answer between <answer> and </answer>.",
        check=is_solved,
        demonstrate=lambda row: f"<answer>{row['solution']}</answer>" if row["solution"] else None,
        max_new_tokens=256,
    )
