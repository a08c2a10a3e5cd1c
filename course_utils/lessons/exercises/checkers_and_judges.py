"""The exercises of notebook 19."""

from collections import Counter
from typing import Any

from course_utils.lessons.exercises.framework import Exercise

__all__ = ["BOTH_ORDERS", "SAME_RESULT"]


def same_result(given: list[Any], wanted: list[Any], ordered: bool) -> bool:
    return given == wanted if ordered else Counter(given) == Counter(wanted)


def chance_x_is_better(x_first: float, y_first: float) -> float:
    return (x_first + (1 - y_first)) / 2


SAME_RESULT = Exercise(
    same_result,
    cases=[
        ([(1,), (2,)], [(2,), (1,)], False),
        ([(1,), (2,)], [(2,), (1,)], True),
        ([(1,), (1,), (2,)], [(1,), (2,)], False),
        ([("a", 1), ("b", 2)], [("a", 1), ("b", 2)], True),
    ],
    advice="Lists are equal only in the same order. Counters are equal in any order.",
    mistakes={
        lambda a, b, ordered: a == b if ordered else set(a) == set(b): (
            "a set forgets how often a row is repeated."
        ),
        lambda a, b, _: a == b: "the order must not matter when `ordered` is false.",
        lambda a, b, _: Counter(a) == Counter(b): "the order must matter when `ordered` is true.",
    },
)

BOTH_ORDERS = Exercise(
    chance_x_is_better,
    cases=[(0.9, 0.9), (0.8, 0.3), (0.4, 0.7)],
    advice="When Y is A, the chance that the judge chooses X is 1 - y_first.",
    mistakes={
        lambda x, y: (x + y) / 2: "that is the chance of choosing A, whichever reply is there.",
        lambda x, y: chance_x_is_better(y, x): "that is the chance that it chooses Y.",
    },
)
