"""The task `countdown`: reach a target with given numbers. Many answers are right."""

import ast
import operator
import random
import re
import zlib
from fractions import Fraction
from functools import cache

from course_utils.errors import require_one_of
from course_utils.reading.records import Row
from course_utils.rewards.grammar import marked_answer
from course_utils.tasks.task import BuiltIn, Task

_SIZES = {"train": 3000, "validation": 300, "test": 300}
_DIALS = {
    "easy": ((2, 3), 20),
    "medium": ((3, 4), 25),
    "hard": ((4, 5), 99),
}  # how many; the largest
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_SUM = re.compile(r"[0-9+\-*/() ]{1,200}")


def value_of(node: ast.expr, used: list[int]) -> Fraction:
    """Walks the tree itself, so a model's text is never run. Notes each number in `used`."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.BinOp) and type(node.op) in _SYMBOLS:
        apply = _OPERATORS[_SYMBOLS[type(node.op)]]
        return apply(value_of(node.left, used), value_of(node.right, used))
    raise ValueError("only whole numbers and the four operations are allowed")


def is_solved(text: str, row: Row) -> bool:
    """The marked answer, or else the last line, uses each number once and makes the target."""
    given = marked_answer(text) or re.sub(r"(?i)^.*answer(:| is)", "", text.rpartition("\n")[2])
    expression, _, result = given.strip(" .").translate(str.maketrans("×÷−", "*/-")).partition("=")
    if not _SUM.fullmatch(expression) or result.strip() not in ("", str(row["target"])):
        return False
    used: list[int] = []
    try:
        value = value_of(ast.parse(expression.strip(), mode="eval").body, used)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return False
    wanted = sorted(map(int, re.findall(r"\d+", str(row["numbers"]))))
    return value == int(row["target"]) and sorted(used) == wanted


def _puzzle(count: int, largest: int, rng: random.Random) -> Row:
    """Made backwards from a solution, so that there always is one."""
    numbers = [rng.randint(1, largest) for _ in range(count)]
    value, expression, working = Fraction(numbers[0]), str(numbers[0]), []
    for number in numbers[1:]:
        results = {symbol: apply(value, number) for symbol, apply in _OPERATORS.items()}
        tidy = [s for s, result in results.items() if result.denominator == 1 and 0 < result < 200]
        symbol = rng.choice(tidy)
        needs_brackets = symbol in "*/" and re.search(r"[+-] \d+$", expression)
        expression = f"{f'({expression})' if needs_brackets else expression} {symbol} {number}"
        working.append(f"{value} {symbol} {number} = {results[symbol]}")
        value = results[symbol]
    return {
        "numbers": ", ".join(map(str, sorted(numbers))),
        "target": int(value),
        "level": count - 1,
        "solution": "\n".join(["Steps:", *working, f"Answer: {expression}"]),
    }


@cache
def _rows(split: str, difficulty: str) -> list[Row]:
    require_one_of("split", split, _SIZES)
    require_one_of("difficulty", difficulty, _DIALS)
    rng, (counts, largest) = random.Random(f"countdown {split} {difficulty}"), _DIALS[difficulty]
    rows: dict[str, Row] = {}
    while len(rows) < _SIZES[split]:
        row = _puzzle(rng.choice(counts), largest, rng)
        puzzle = f"{row['numbers']} make {row['target']}"
        # The puzzle itself decides its split, so that none is in two.
        if {0: "validation", 1: "test"}.get(zlib.crc32(puzzle.encode()) % 8, "train") == split:
            rows[puzzle] = row
    return list(rows.values())


BUILT_IN = BuiltIn(
    Task(
        _rows,
        prompt="Use each of {numbers} once, with + - * / and brackets, to make {target}.",
        system_prompt="Solve the puzzle. End with a line such as: Answer: (2 + 3) * 4",
        check=is_solved,
        demonstrate=lambda row: row.get("solution"),
        max_new_tokens=96,
    ),
    prompt_tokens=80,
    is_generated=True,
)
