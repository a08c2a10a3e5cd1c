"""The process that latex.py starts: a pair of formulas in on each line, True or False out."""

import cmath
import faulthandler
import json
import sys
from typing import Any


def _values(expression: Any) -> list[complex]:
    """The numbers in a formula or a list of them, with any unknown set to 1.5."""
    if not getattr(expression, "is_scalar", False):
        parts = expression if getattr(expression, "is_Matrix", False) else expression.args
        return [value for part in parts for value in _values(part)]
    try:
        return [complex(expression.subs(dict.fromkeys(expression.free_symbols, 1.5)))]
    except (TypeError, OverflowError):
        return []


def _small_values_agree(given: Any, gold: Any) -> bool:
    """Whether each tiny number in either formula is in the other too.

    math-verify rounds to a number of decimal places, so to it all tiny numbers are equal.
    """
    ours, theirs = _values(given), _values(gold)
    return all(
        any(cmath.isclose(value, other, rel_tol=1e-12) for other in others)
        for values, others in ((ours, theirs), (theirs, ours))
        for value in values
        if 0 < abs(value) < 1e-3
    )


def main() -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    def read(formula: str) -> list[object]:
        # Without the box it would pick out the first number.
        return parse(
            f"$\\boxed{{{formula}}}$",
            [LatexExtractionConfig(boxed_match_priority=0)],
            fallback_mode="no_fallback",
            extraction_mode="first_match",
            parsing_timeout=None,
        )

    read("\\sqrt{2}")  # the first parse is slow, and should not count against anyone
    print("ready", flush=True)
    for line in sys.stdin:
        *formulas, seconds = json.loads(line)
        # This timer runs in C, so it fires even while Python is stuck in one multiplication.
        faulthandler.dump_traceback_later(seconds, exit=True)
        given, gold = map(read, formulas)
        is_same = verify(gold, given, float_rounding=12, timeout_seconds=None)
        is_same = is_same and _small_values_agree(given[0], gold[0])
        faulthandler.cancel_dump_traceback_later()
        print(is_same, flush=True)


if __name__ == "__main__":
    main()
