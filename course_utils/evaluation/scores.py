"""One model's marked answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from course_utils.errors import CourseError
from course_utils.evaluation.statistics import (
    Comparison,
    MeanComparison,
    allowing_for_groups,
    compare,
    compare_means,
    grouped_accuracy_interval,
    mean_interval,
    widened,
    wilson_interval,
)


@dataclass(frozen=True)
class Answer:
    """One reply to one question, with its marks and its rewards."""

    question: str
    gold: str
    text: str
    tokens: int
    cut_off: bool
    correct: bool | None  # None if the task has no check
    strictly_correct: bool | None
    reward: float | None = None  # the weighted sum; None if there is no reward, or it gave no score
    scores: dict[str, float | None] = field(default_factory=dict, hash=False)  # by reward
    readable: bool | None = None  # whether the usual check found one answer in it
    group: str | None = None  # shared by rows that are not independent, such as those of one table
    picture: str | None = None  # the file of the row's picture


@dataclass(frozen=True)
class Scores:
    """One model's answers, in the order of the rows. With no check, every accuracy is None."""

    answers: list[Answer]

    def _share(self, mark: str) -> Any:
        marks = [getattr(answer, mark) for answer in self.answers]
        return None if None in marks else fmean(marks)

    def _interval(self, mark: str) -> Any:
        marks = [getattr(answer, mark) for answer in self.answers]
        if None in marks:
            return None
        if groups := _groups(self.answers):
            return grouped_accuracy_interval(marks, groups)
        return wilson_interval(sum(marks), len(marks))

    @property
    def correct(self) -> list[Any]:
        """Whether each answer is right."""
        return [answer.correct for answer in self.answers]

    @property
    def accuracy(self) -> float | None:
        """The share of answers that are right, however they are written."""
        return self._share("correct")

    @property
    def accuracy_interval(self) -> tuple[float, float] | None:
        """The 95% interval of the accuracy. It allows for rows that come in groups."""
        return self._interval("correct")

    @property
    def strict_accuracy(self) -> float | None:
        """The share of answers that are right and marked, as with tags or a box."""
        return self._share("strictly_correct")

    @property
    def strict_accuracy_interval(self) -> tuple[float, float] | None:
        """The 95% interval of the strict accuracy."""
        return self._interval("strictly_correct")

    @property
    def cut_off(self) -> float:
        """The share of replies that reached the token limit."""
        return self._share("cut_off")

    @property
    def mean_length(self) -> float:
        """The mean number of tokens in a reply."""
        return self._share("tokens")

    @property
    def has_rewards(self) -> bool:
        """Whether any reward was worked out for these answers."""
        return any(answer.scores or answer.reward is not None for answer in self.answers)

    @property
    def rewards(self) -> list[float | None]:
        """Each answer's reward, or None for one that was not scored."""
        if not self.has_rewards:
            raise CourseError("These answers have no rewards. Give `evaluate` some `rewards`.")
        return [answer.reward for answer in self.answers]

    @property
    def mean_reward(self) -> float | None:
        """The mean reward of the answers that were scored."""
        return _summary(self.rewards)["mean"]

    def require_same_questions(self, other: "Scores") -> None:
        """Refuse other scores unless they are for the same questions, in the same order."""
        if [a.question for a in self.answers] != [a.question for a in other.answers]:
            raise CourseError("The models answered different questions. Score both on one list.")

    def compared_with(self, baseline: "Scores") -> Comparison:
        """Compare the accuracy with a baseline's, question by question."""
        self.require_same_questions(baseline)
        if None in self.correct + baseline.correct:
            raise CourseError("These answers were not checked, so compare their rewards instead.")
        comparison = compare(baseline.correct, self.correct)
        if groups := _groups(self.answers):
            changes = [new - old for old, new in zip(baseline.correct, self.correct, strict=True)]
            return allowing_for_groups(comparison, changes, groups)
        return comparison

    def _paired(self, baseline: "Scores") -> list[tuple[Any, Any]]:
        self.require_same_questions(baseline)
        return [
            (old, new)
            for old, new in zip(baseline.answers, self.answers, strict=True)
            if old.reward is not None and new.reward is not None and _gaps(old) == _gaps(new)
        ]

    def paired_rewards(self, baseline: "Scores") -> list[tuple[float, float]]:
        """Return (before, after) for each row on which the same rewards scored both models."""
        return [(old.reward, new.reward) for old, new in self._paired(baseline)]

    def rewards_compared_with(self, baseline: "Scores") -> MeanComparison:
        """Compare the reward with a baseline's, on the rows that were scored for both."""
        pairs = self._paired(baseline)
        before, after = [old.reward for old, _ in pairs], [new.reward for _, new in pairs]
        return Scores([new for _, new in pairs]).compare_values(before, after)

    def compare_values(self, before: Sequence[float], after: Sequence[float]) -> MeanComparison:
        """Compare two numbers for each of these questions, allowing for their groups."""
        comparison = compare_means(before, after)
        if groups := _groups(self.answers):
            changes = [new - old for old, new in zip(before, after, strict=True)]
            return allowing_for_groups(comparison, changes, groups)
        return comparison

    def interval_of(self, values: Sequence[float]) -> tuple[float, float]:
        """The 95% interval of the mean of a number for each question, allowing for their groups."""
        if groups := _groups(self.answers):
            return widened(mean_interval(values), values, groups)
        return mean_interval(values)

    def _reward_interval(self) -> tuple[float, float] | None:
        scored = Scores([answer for answer in self.answers if answer.reward is not None])
        rewards = [reward for reward in self.rewards if reward is not None]
        return scored.interval_of(rewards) if len(rewards) > 1 else None

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain values, as `--json` prints them."""
        names = ("accuracy", "accuracy_interval", "strict_accuracy", "strict_accuracy_interval")
        summary = {name: getattr(self, name) for name in (*names, "cut_off", "mean_length")}
        if all(answer.readable is not None for answer in self.answers):
            summary["unreadable"] = sum(not answer.readable for answer in self.answers)
        if self.has_rewards:
            scored = [reward for reward in self.rewards if reward is not None]
            summary["mean_reward"] = self.mean_reward
            summary["mean_reward_interval"] = self._reward_interval()
            summary["unscored"] = len(self.answers) - len(scored)
            summary["rewards"] = {
                name: _summary([answer.scores[name] for answer in self.answers])
                for name in self.answers[0].scores
            }
        return summary


def _groups(answers: list[Answer]) -> list[str]:
    """Each answer's group, or nothing if no two rows share one."""
    groups = [answer.group for answer in answers if answer.group is not None]
    return groups if len(set(groups)) < len(groups) else []


def _gaps(answer: Answer) -> set[str]:
    return {name for name, score in answer.scores.items() if score is None}


def _summary(scores: list[float | None]) -> dict[str, Any]:
    given = [score for score in scores if score is not None]
    return {"mean": fmean(given) if given else None, "unscored": len(scores) - len(given)}
