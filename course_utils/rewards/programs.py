"""Running a model's Python against tests, with limits on time, memory and output."""

import ast
import json
import subprocess
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from course_utils.errors import CourseError, require_positive
from course_utils.reading.records import Row
from course_utils.rewards.completions import code_blocks, code_in
from course_utils.rewards.python_tests import is_test, names_used, read_tests
from course_utils.rewards.sandbox import require_sandbox, sandboxed

_PASSED, _CANNOT_SEND = 42, 43  # as in sandbox_worker.py, which cannot be imported on Windows


def _relay(first: object, source: Any, target: Any) -> None:
    """Sends `first`, and then whatever comes from `source`, until either side ends."""
    with suppress(OSError, ValueError), target:
        target.write(f"{json.dumps(first)}\n".encode())
        while piece := source.read(4096):
            target.write(piece)


def _statements(code: str) -> list[ast.stmt]:
    """The statements of a piece of code. There are none if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _defined(code: str) -> dict[str, ast.stmt]:
    """The functions and classes of a piece of code, apart from its own tests and examples."""
    found: dict[str, ast.stmt] = {}
    for node in _statements(code):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda):
            found[ast.unparse(node.targets[0])] = node
    return {name: node for name, node in found.items() if name != "main" and not is_test(node)}


def program_in(text: str) -> str:
    """The program that a reply gives, without its blocks of usage, output or earlier attempts."""
    if _defined(text):  # it is all code, and any backticks are inside its strings
        return text
    kept: list[str] = []
    defined: set[str] = set()
    for _, code in reversed(code_blocks(text)):
        names, statements = _defined(code).keys(), _statements(code)
        prepares = all(isinstance(n, ast.Import | ast.ImportFrom | ast.Assign) for n in statements)
        if names - defined or (kept and statements and prepares):
            kept.insert(0, code)
            defined |= names
    return "\n\n".join(kept) or code_in(text)


def _main_function(code: str) -> str:
    """The last function that is no other's helper."""
    defined = _defined(code)
    helpers = {used for name, node in defined.items() for used in names_used(node) - {name}}
    return next((name for name in reversed(defined) if name not in helpers), "")


def passes_tests(
    code: str,
    tests: str | Sequence[str],
    *,
    entry_point: str | None = None,
    seconds: float = 5.0,
    megabytes: int = 512,
    without_sandbox: bool = False,
) -> bool:
    """Whether `tests`, such as "assert add(2, 3) == 5", call `code`'s functions and all pass.

    They may also be written for pytest or unittest, or as HumanEval's `check(candidate)`, which is
    given the function `entry_point`, or else the code's main one. Where bubblewrap is missing,
    nothing is run unless you pass `without_sandbox`.
    """
    require_sandbox(without_sandbox)
    require_positive(seconds=seconds, megabytes=megabytes)
    plan = read_tests(tests)
    if plan.needs_pytest and not find_spec("pytest"):
        raise CourseError("These tests are run by pytest. Run: pip install pytest")
    candidate = (entry_point or _main_function(code)) if plan.needs_candidate else None
    names = [*plan.names, entry_point] if entry_point else plan.names
    orders = [plan.source, names, plan.modules, candidate, plan.needs_pytest]
    with sandboxed("solution", megabytes) as solution, sandboxed("tests", megabytes) as tester:
        for relay in (
            (code, tester.stdout, solution.stdin),
            (orders, solution.stdout, tester.stdin),
        ):
            threading.Thread(target=_relay, args=relay, daemon=True).start()
        try:
            outcome = tester.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
    if outcome == _CANNOT_SEND:
        raise CourseError(
            "The tests give the code a function or an object of their own, which cannot pass "
            f"between their two processes: {plan.source!r:.80}. Give it plain values."
        )
    return outcome == _PASSED


def make_python_check(
    column: str = "tests",
    *,
    seconds: float = 5.0,
    megabytes: int = 512,
    without_sandbox: bool = False,
) -> Callable[[str, Row], bool]:
    """A task's `check`: the reply's code passes the tests in the row's `column`."""
    require_sandbox(without_sandbox)
    limits: Any = {"seconds": seconds, "megabytes": megabytes, "without_sandbox": without_sandbox}

    def tests_pass(text: str, row: Row) -> bool:
        entry_point = row.get("entry_point")  # HumanEval's name for this column
        return passes_tests(program_in(text), row[column], entry_point=entry_point, **limits)

    return tests_pass
