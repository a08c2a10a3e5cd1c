"""The exercises of notebook 19."""

from collections import Counter
from typing import Any

from course_utils.lessons.exercises.framework import Exercise

__all__ = ["BOTH_ORDERS", "SAME_OPENING", "SAME_RESULT"]


def same_result(given: list[Any], wanted: list[Any], ordered: bool) -> bool:
    return given == wanted if ordered else Counter(given) == Counter(wanted)


def same_opening(summaries: list[str]) -> float:
    openings = Counter(tuple(text.lower().split()[:2]) for text in summaries)
    return max(openings.values()) / len(summaries)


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

SAME_OPENING = Exercise(
    same_opening,
    cases=[
        (["We propose a model.", "we propose a loss.", "We show it.", "A new model."],),
        (["A study.", "This paper is short.", "This paper is long.", "This paper is new.", ""],),
    ],
    advice="Count tuple(text.lower().split()[:2]) with a Counter, and divide its largest count.",
    mistakes={
        lambda texts: same_opening(texts) * len(texts): "divide by the number of summaries.",
        lambda texts: same_opening([text.partition(" ")[0] for text in texts]): (
            "that looks at only the first word."
        ),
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
