"""The exercises of notebook 20."""

from course_utils.lessons.exercises.framework import Exercise

__all__ = ["BEST_CONSTANT", "MIXED_SO_FAR"]

Log = list[dict[str, float]]


def best_constant_share(results: list[list[tuple[int]]]) -> float:
    return max(map(results.count, results)) / len(results)


def mixed_groups(log: list[dict[str, float]], groups_in_a_step: int) -> int:
    return round(sum(1 - entry["frac_reward_zero_std"] for entry in log) * groups_in_a_step)


def _log(*tied: float) -> Log:
    return [{"frac_reward_zero_std": share} for share in tied]


BEST_CONSTANT = Exercise(
    best_constant_share,
    cases=[([[(1,)], [(7,)], [(1,)], [(3,)]],), ([[(2,)], [(5,)], [(5,)], [(5,)], [(1,)]],)],
    advice="Count how often each result occurs. A list has a `count` method.",
    mistakes={
        lambda results: max(map(results.count, results)): "give a share, and not a count.",
        lambda results: results.count([(1,)]) / len(results): "the commonest need not be 1.",
    },
)

MIXED_SO_FAR = Exercise(
    mixed_groups,
    cases=[(_log(0.25, 0.5, 1.0), 8), (_log(0.75, 1.0), 4)],
    advice="`frac_reward_zero_std` is the share of a step's groups that tied. The rest were mixed.",
    mistakes={
        lambda log, groups: sum(e["frac_reward_zero_std"] for e in log) * groups: (
            "that counts the groups that tied."
        ),
        lambda log, _: sum(1 - e["frac_reward_zero_std"] for e in log): (
            "those are shares. Multiply by the number of groups in a step."
        ),
    },
)
