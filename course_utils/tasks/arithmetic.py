"""The task `arithmetic`, or `builtin`: one-step word problems, with whole wordings held out."""

import random
import tomllib
import zlib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from course_utils.errors import require_one_of
from course_utils.reading.records import Row
from course_utils.tasks.own_file import question_of, row_of
from course_utils.tasks.task import BuiltIn, Task
from course_utils.tasks.templates import template_behind

SPLIT_SIZES = {"train": 8000, "familiar": 720, "validation": 720, "test": 720}

# The largest sum, and the largest factor or quotient.
_LIMITS = {"easy": (9, 4), "medium": (99, 10), "hard": (999, 30)}
_NAMES = ("Ava", "Ben", "Chen", "Dina", "Eli", "Farah", "Gus", "Hana", "Ivan", "Jo", "Kofi", "Lena")
_THINGS = ("apples", "marbles", "stickers", "pencils", "shells", "cards", "buttons", "oranges")
SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


@dataclass(frozen=True)
class Problem:
    """One generated arithmetic problem."""

    question: str
    wording: str
    operation: str
    a: int
    b: int
    answer: int

    @property
    def working(self) -> str:
        """The problem's calculation, written out."""
        return f"{self.a} {SYMBOLS[self.operation]} {self.b} = {self.answer}"


@cache
def wordings(split: str) -> tuple[tuple[str, str], ...]:
    """The (operation, wording) pairs of a split. `familiar` shares those of `train`."""
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    places = {"validation": (4,), "test": (5,)}.get(split, (0, 1, 2, 3))
    return tuple(
        (operation, wording)
        for operation, texts in listed.items()
        for place, wording in enumerate(texts)
        if place % 6 in places
    )


def _draw_numbers(operation: str, difficulty: str, rng: random.Random) -> tuple[int, int, int]:
    largest_sum, largest_factor = _LIMITS[difficulty]
    if operation in ("add", "subtract"):
        # Half are small, so that a weak model has problems it can sometimes solve.
        total = rng.randint(4, rng.choice([largest_sum, max(9, largest_sum // 3)]))
        part = rng.randint(2, total - 2)
        return (total - part, part, total) if operation == "add" else (total, part, total - part)
    x, y = rng.randint(2, largest_factor), rng.randint(2, largest_factor - 1)
    return (x, y, x * y) if operation == "multiply" else (x * y, y, x)


def _draw(operation: str, wording: str, difficulty: str, rng: random.Random) -> Problem:
    a, b, answer = _draw_numbers(operation, difficulty, rng)
    name, other = rng.sample(_NAMES, 2)
    text = wording.format(a=a, b=b, name=name, other=other, things=rng.choice(_THINGS))
    return Problem(text[0].upper() + text[1:], wording, operation, a, b, answer)


def _belongs(question: str, split: str) -> bool:
    """A question's own text decides between `train` and `familiar`, so no seed can mix them."""
    is_familiar = zlib.crc32(question.encode()) % 5 == 0
    return {"train": not is_familiar, "familiar": is_familiar}.get(split, True)


def word_problems(
    split: str = "train", *, difficulty: str = "medium", count: int | None = None, seed: int = 0
) -> list[Problem]:
    """Up to `count` different problems, taking the split's wordings in turn.

    `validation` and `test` each have wordings that no other split has. `familiar` has new
    questions in the training wordings. Fewer come back only if the wordings run out of questions.
    """
    require_one_of("split", split, SPLIT_SIZES)
    require_one_of("difficulty", difficulty, _LIMITS)
    return list(_drawn(split, difficulty, SPLIT_SIZES[split] if count is None else count, seed))


@lru_cache(maxsize=8)  # a lesson asks for the same problems once for each of its runs
def _drawn(split: str, difficulty: str, count: int, seed: int) -> list[Problem]:
    rng = random.Random(f"{split} {difficulty} {seed}")
    problems: dict[str, Problem] = {}
    remaining = list(wordings(split))
    while remaining and len(problems) < count:
        for operation, wording in rng.sample(remaining, len(remaining)):
            for _ in range(100):
                problem = _draw(operation, wording, difficulty, rng)
                if problem.question not in problems and _belongs(problem.question, split):
                    problems[problem.question] = problem
                    break
            else:
                remaining.remove((operation, wording))
    return list(problems.values())[:count]


def _rows(split: str, difficulty: str) -> list[Row]:
    return [row_of(p.question, p.answer) for p in word_problems(split, difficulty=difficulty)]


def _examples(difficulty: str) -> list[Row]:
    """Taking the operations in turn shows all four as soon as it can."""
    problems = word_problems("train", difficulty=difficulty, count=1000)
    by_operation = [[p for p in problems if p.operation == name] for name in SYMBOLS]
    return [row_of(p.question, p.answer) for turn in zip(*by_operation, strict=False) for p in turn]


@cache
def _workings(difficulty: str) -> dict[str, str]:
    return {p.question: p.working for p in word_problems("train", difficulty=difficulty)}


def _working(row: Row) -> str | None:
    """Of a training row. It is no column, so that the rows stay as stored runs recorded them."""
    found = (_workings(difficulty).get(question_of(row)) for difficulty in _LIMITS)
    return next(filter(None, found), None)


def _template(row: Row) -> str:
    templates = (wording for split in SPLIT_SIZES for _, wording in wordings(split))
    return template_behind(question_of(row), templates)


# The golds include those that careless patterns misread: a comma, a minus sign and a zero.
AUDIT_ROWS = [
    row_of("Mia has 6 shells and finds 8 more. How many has she now?", "14"),
    row_of("A hall has 27 rows of 40 seats. How many seats is that?", "1,080"),
    row_of("It is 3 degrees, and cools by 9. What is the temperature now?", "-6"),
    row_of("Omar has 5 stamps and uses all 5. How many are left?", "0"),
]

BUILT_IN = BuiltIn(
    Task(_rows, system_prompt="Answer briefly.", demonstrate=_working),
    prompt_tokens=50,
    audit_rows=AUDIT_ROWS,
    examples=_examples,
    is_generated=True,
    template_of=_template,
)
