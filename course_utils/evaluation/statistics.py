"""95% intervals for an accuracy, a mean and a paired gain, the tests for a gain, and pass@k."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import comb, sqrt
from statistics import NormalDist, fmean, stdev
from typing import Any, TypeVar

from course_utils.errors import CourseError

_Z = NormalDist().inv_cdf(0.975)
_MANY_GROUPS = 30  # from here on, the normal distribution stands in for Student's t


@dataclass(frozen=True)
class Comparison:
    """A comparison of two models on the same questions.

    Only the questions on which they differ carry evidence.
    """

    fixed: int  # wrong before, right after
    broken: int  # right before, wrong after
    gain: float
    interval: tuple[float, float]
    p_value: float

    def __str__(self) -> str:
        low, high = (100 * bound for bound in self.interval)
        return (
            f"Gain: {100 * self.gain:+.1f} points (95% interval {low:+.1f} to {high:+.1f}, "
            f"p = {self.p_value:.2g}); {self.fixed} fixed, {self.broken} broken"
        )


@dataclass(frozen=True)
class MeanComparison:
    """A comparison of two lists of scores for the same rows, by the mean of their differences."""

    gain: float
    interval: tuple[float, float]
    p_value: float

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.gain:+.3f} (95% interval {low:+.3f} to {high:+.3f}, p = {self.p_value:.2g})"


AnyComparison = TypeVar("AnyComparison", Comparison, MeanComparison)


def _require_pairs(before: Sequence[float], after: Sequence[float], least: int) -> None:
    if len(before) != len(after) or len(before) < least:
        raise CourseError(
            f"Cannot pair {len(before)} result(s) with {len(after)}. "
            f"Score both models on the same rows, {least} or more."
        )


@lru_cache(maxsize=4096)  # simulations ask for the same few again and again
def wilson_interval(right: int, total: int) -> tuple[float, float]:
    """The 95% interval of an accuracy. It stays between 0 and 1, and keeps a width at both."""
    from scipy.stats import binomtest

    if not 0 <= right <= total or total < 1:
        raise CourseError(f"{right} right of {total} is not a score. Give the two counts.")
    interval = binomtest(right, total).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def design_effect(values: Sequence[float], groups: Sequence[str]) -> float:
    """Return the factor by which the variance of a mean grows because its rows come in groups.

    Questions about one table tend to be right or wrong together, so they tell less than as many
    separate ones would. This is the cluster-robust variance over the usual one, and at least 1.
    """
    mean, totals = fmean(values), defaultdict[str, float](float)
    for value, group in zip(values, groups, strict=True):
        totals[group] += value - mean
    rows, count = len(values), len(totals)
    separate = sum((value - mean) ** 2 for value in values)
    if count == 1 or not separate:  # nothing shows that a group's rows are any more than one
        return rows / count
    together = sum(total**2 for total in totals.values())
    return max(1.0, (together * count / (count - 1)) / (separate * rows / (rows - 1)))


def _distribution_of_errors(groups: Sequence[str]) -> Any:
    """Student's t if there are few groups, since the design effect is then uncertain itself."""
    from scipy.stats import norm, t

    count = len(set(groups))
    return t(count - 1) if 1 < count < _MANY_GROUPS else norm


def widened(
    interval: tuple[float, float], values: Sequence[float], groups: Sequence[str]
) -> tuple[float, float]:
    """Widen an interval for the mean of separate `values`, to allow for their groups."""
    reach = float(_distribution_of_errors(groups).ppf(0.975))
    middle, factor = fmean(values), sqrt(design_effect(values, groups)) * reach / _Z
    low, high = (middle + (bound - middle) * factor for bound in interval)
    return low, high


def grouped_accuracy_interval(marks: Sequence[bool], groups: Sequence[str]) -> tuple[float, float]:
    """Wilson's interval, for the number of separate rows that would tell as much as these."""
    share, worth = fmean(marks), len(marks) / design_effect(marks, groups)
    reach = float(_distribution_of_errors(groups).ppf(0.975))
    middle = share + reach**2 / (2 * worth)
    half = reach * sqrt(share * (1 - share) / worth + reach**2 / (4 * worth**2))
    shrink = 1 + reach**2 / worth
    return max(0.0, (middle - half) / shrink), min(1.0, (middle + half) / shrink)


def allowing_for_groups(
    comparison: AnyComparison, changes: Sequence[float], groups: Sequence[str]
) -> AnyComparison:
    """The comparison, with the wider interval and weaker test of rows that come in groups."""
    from scipy.stats import norm

    deviations = norm.isf(comparison.p_value / 2) / sqrt(design_effect(changes, groups))
    p_value = float(2 * _distribution_of_errors(groups).sf(deviations))
    low, high = widened(comparison.interval, changes, groups)
    if isinstance(comparison, Comparison):
        low, high = max(low, -1.0), min(high, 1.0)
    return replace(comparison, interval=(low, high), p_value=p_value)


def _correlation(both: int, fixed: int, broken: int, neither: int) -> float:
    """The phi coefficient, with Newcombe's continuity correction."""
    margins = (both + fixed) * (broken + neither) * (both + broken) * (fixed + neither)
    cross = both * neither - fixed * broken
    corrected = max(cross - (both + fixed + broken + neither) / 2, 0) if cross > 0 else cross
    return corrected / sqrt(margins) if margins else 0.0


def compare(before: Sequence[bool], after: Sequence[bool]) -> Comparison:
    """The gain with Newcombe's paired score interval, and McNemar's exact two-sided test.

    Unlike mean ± 1.96 standard errors, the interval keeps a width when the models always agree.
    """
    from scipy.stats import binomtest

    _require_pairs(before, after, least=1)
    pairs, total = Counter(zip(before, after, strict=True)), len(before)
    fixed, broken = pairs[False, True], pairs[True, False]
    phi = _correlation(pairs[True, True], fixed, broken, pairs[False, False])

    def combined(one: float, other: float) -> float:
        return sqrt(max(one**2 + other**2 - 2 * phi * one * other, 0))

    old, (old_low, old_high) = sum(before) / total, wilson_interval(sum(before), total)
    new, (new_low, new_high) = sum(after) / total, wilson_interval(sum(after), total)
    gain = (fixed - broken) / total
    low = gain - combined(new - new_low, old_high - old)
    high = gain + combined(new_high - new, old - old_low)
    p_value = float(binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0
    return Comparison(fixed, broken, gain, (low, high), p_value)


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean of two or more values."""
    from scipy.stats import t

    half = float(t.ppf(0.975, len(values) - 1)) * stdev(values) / sqrt(len(values))
    return fmean(values) - half, fmean(values) + half


def compare_means(before: Sequence[float], after: Sequence[float]) -> MeanComparison:
    """The paired t interval and test, for scores that are not just right or wrong."""
    from scipy.stats import t

    _require_pairs(before, after, least=2)
    changes = [float(new) - float(old) for old, new in zip(before, after, strict=True)]
    gain, error = fmean(changes), stdev(changes) / sqrt(len(changes))
    if error:
        p_value = float(2 * t.sf(abs(gain) / error, len(changes) - 1))
    else:  # every row moved alike, which leaves t undefined, so this is the sign test
        p_value = 0.5 ** (len(changes) - 1) if gain else 1.0
    return MeanComparison(gain, mean_interval(changes), p_value)


def pass_at_k(samples: int, right: int, k: int) -> float:
    """The chance that `k` tries hold a right one, without bias, from `right` of `samples`."""
    if not (1 <= k <= samples and 0 <= right <= samples):
        raise CourseError(
            f"pass@{k} cannot come from {right} right of {samples}. Keep k from 1 to the samples."
        )
    return 1 - comb(samples - right, k) / comb(samples, k)
