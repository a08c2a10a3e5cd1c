"""Comparing formulas with math-verify, guarded against its faults.

It reads words as products of letters, drops "million", and cannot be interrupted inside a huge
power. So it sees only short formulas, in a process of its own that ends itself when it is late.
"""

import re
from functools import lru_cache

from course_utils.rewards.worker import Worker

_LONGEST = 500
_SECONDS = 5

_FORMULA = re.compile(r"\\[a-zA-Z{]|[\^√π]|sqrt|[a-z] ?[-+*/=<>] ?\d|\d[a-z]? ?[-+*=<>] ?[a-z]\b")
_PLAIN_NAME = re.compile(r"(?<![a-zA-Z\\])(?:pi\b|(?:sin|cos|tan|log|ln|exp)(?=\())")
_SUM_OF_LETTERS = re.compile(r"\b[a-z] ?[+*=<>] ?[a-z]\b|\d ?[a-z]\b ?[-+*=<>]|[-+=] ?\d+[a-z]\b")
_LIST = re.compile(r"[\d)\]](?:, | and )[-(\[\d]|^[(\[][-\d./]+,[-\d./,]+[)\]]$")
_TRAILING_UNIT = re.compile(r"\\(?:text|mathrm)\{([a-zA-Z .]+)\}(?:\^\{?[23]\}?)?$")
_SCALE_OR_HEDGE = re.compile(
    r"dozen|hundred|thousand|illion|half|squared|cubed|least|most|\b(?:or|not|and)\b", re.IGNORECASE
)
_NOT_PROSE = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|\b(?:and|or|sqrt|sin|cos|tan|log)\b")
_WORD = re.compile(r"[^\W\d_]{4}|\b(?:not|the)\b")
_TOWER = re.compile(r"\d\}?\^[{(]*\d+\}?\^[{(]*\d+\}?\^|\^[{(]*\d{5}|\d{5}!")


def is_formula(text: str) -> bool:
    """Whether text is mathematics that can be written in more than one way."""
    if len(text) > _LONGEST:
        return False
    return any(pattern.search(text) for pattern in (_FORMULA, _PLAIN_NAME, _SUM_OF_LETTERS, _LIST))


def _prepared(formula: str) -> str | None:
    """The formula as math-verify reads it best, or None if it must not see it."""
    if len(formula) > _LONGEST or _TOWER.search(formula.replace(" ", "")):
        return None
    formula = re.sub(r"\$|(?<!\\)\\[()\[\]]", "", formula.replace("\\$", "")).strip(" .")
    if (unit := _TRAILING_UNIT.search(formula)) and not _SCALE_OR_HEDGE.search(unit[1]):
        formula = formula[: unit.start()]
    formula = re.sub(r"(?<=\d)(?:\\,|\{,\}|,\\!)(?=\d{3}(?!\d))", "", formula)
    formula = re.sub(r"(?:√|(?<!\\)sqrt)(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}", formula)
    formula = re.sub(r"(?<=\d)e([-+]?\d+)", r" \\times 10^{\1}", formula)
    formula = _PLAIN_NAME.sub(r"\\\g<0> ", formula).replace("**", "^")
    formula = formula.replace("π", "\\pi ").replace("−", "-").replace("\n", " ").strip()
    return formula if formula and not _WORD.search(_NOT_PROSE.sub(" ", formula)) else None


_worker = Worker("latex_worker.py", "Checking LaTeX needs math-verify: pip install math-verify")


@lru_cache(maxsize=4096)
def _ask(given: str, gold: str) -> bool:
    return _worker.ask(given, gold, _SECONDS) == "True"


def same_formula(given: str, gold: str) -> bool:
    """Whether two formulas are equal. One that is too long, or too slow to work out, is not."""
    ours, theirs = _prepared(given), _prepared(gold)
    if ours is None or theirs is None:
        return False
    return ours.replace(" ", "") == theirs.replace(" ", "") or _ask(ours, theirs)
