"""The rewards of the GSM8K study's second stage: a price on the tokens of a right reply."""

from typing import Any

from course_utils.rewards import correctness_reward

LIMIT = 256
ALLOWANCE = 72


def short_and_right(completion_ids: list[list[int]], **others: Any) -> list[float]:
    """The share of the limit that a right reply leaves unused. A wrong reply gets 0."""
    pairs = zip(correctness_reward(**others), completion_ids, strict=True)
    return [is_right * max(0, 1 - len(ids) / LIMIT) for is_right, ids in pairs]


def right_within_allowance(completion_ids: list[list[int]], **others: Any) -> list[float]:
    """The same, but the first tokens are free. So replies that are short enough tie."""
    return short_and_right([ids[ALLOWANCE:] for ids in completion_ids], **others)
