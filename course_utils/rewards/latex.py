"""Comparing formulas with math-verify, guarded against its faults.

It reads words as products of letters, drops "million", and cannot be interrupted inside a huge
power. So it sees only short formulas, in a process of its own that ends itself when it is late.
"""

import atexit
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from course_utils.errors import CourseError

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


class _Worker:
    """The other process. It starts when first needed, and again after a time-out."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.communicate()

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            script = Path(__file__).with_name("latex_worker.py")
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, str(_SECONDS)],  # -P: our numbers.py is not Python's
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            if not (self._process.stdout and self._process.stdout.readline()):
                raise CourseError("Checking LaTeX needs math-verify: pip install math-verify")
        return self._process

    def ask(self, given: str, gold: str) -> bool:
        with self._lock:
            reply = b""
            try:
                process = self._started()
                assert process.stdin and process.stdout
                with suppress(OSError):  # a dead pipe, which on Windows is no BrokenPipeError
                    process.stdin.write(json.dumps([given, gold]).encode() + b"\n")
                    process.stdin.flush()
                    reply = process.stdout.readline()
            finally:
                if not reply:  # after an interrupt, a late reply would answer the next question
                    self.stop()
            return reply.strip() == b"True"


_worker = _Worker()
atexit.register(_worker.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_worker.forget)
_ask = lru_cache(maxsize=4096)(_worker.ask)


def same_formula(given: str, gold: str) -> bool:
    """Whether two formulas are equal. One that is too long, or too slow to work out, is not."""
    ours, theirs = _prepared(given), _prepared(gold)
    if ours is None or theirs is None:
        return False
    return ours.replace(" ", "") == theirs.replace(" ", "") or _ask(ours, theirs)
