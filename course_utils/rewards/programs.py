"""Running a model's Python against a row's tests, with limits on time, memory and output."""

import ast
import builtins
import json
import re
import subprocess
import sys
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, NamedTuple

from course_utils.errors import CourseError, require_positive
from course_utils.reading.records import Row
from course_utils.rewards.completions import code_blocks, code_in
from course_utils.rewards.sandbox import require_sandbox, sandboxed

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MODULES = {name: name for name in (*sys.stdlib_module_names, "pytest", "numpy")} | {"np": "numpy"}
_ASSERTING_CALL = re.compile(r"assert|fail|raises$|exit$")

_PASSED, _CANNOT_SEND = 42, 43  # as in sandbox_worker.py, which cannot be imported on Windows


class Tests(NamedTuple):
    source: str
    names: list[str]  # that they use, and that the reply may define
    modules: dict[str, str]  # that they use and forgot to import, and that the reply may not define
    needs_pytest: bool  # they define tests, and do not only run as a script
    needs_candidate: bool  # as HumanEval's, they define `check(candidate)` and never call it


def _source(tests: object) -> str:
    if isinstance(tests, str) and tests.lstrip().startswith("["):  # a list, as a CSV cell holds it
        with suppress(SyntaxError, ValueError):
            tests = ast.literal_eval(tests.strip())
    lines = [tests] if isinstance(tests, str) else tests
    if not isinstance(lines, Sequence) or not all(isinstance(line, str) for line in lines):
        raise CourseError(f"The tests must be Python code or a list of lines, not {tests!r:.60}.")
    return textwrap.dedent("\n".join(lines))


def is_test(node: ast.AST) -> bool:
    """Whether pytest would collect this definition."""
    if isinstance(node, ast.ClassDef):
        is_case = any("TestCase" in ast.unparse(base) for base in node.bases)
        return is_case or node.name.startswith("Test")
    return isinstance(node, _DEFINITIONS) and node.name.startswith("test")


def names_used(tree: ast.AST) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _names_bound(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler)) and node.name:
            yield node.name


def _asserts(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return bool(_ASSERTING_CALL.match(ast.unparse(node.func).rpartition(".")[2]))
    return isinstance(node, ast.Assert | ast.Raise)


def _builtins_on_trial(tree: ast.AST) -> Iterator[str]:
    """The innermost built-in functions that are called: `pow` in `abs(pow(2, 3) - 8) < 1`."""

    def called(node: ast.AST) -> list[str]:
        calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
        names = (each.id for each in calls if isinstance(each, ast.Name))
        return [name for name in names if type(getattr(builtins, name, None)) is type(len)]

    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and called(node) == [getattr(node.func, "id", None)]:
            yield from called(node)


@lru_cache(maxsize=256)
def _read(source: str) -> Tests:
    try:
        compile(source, "the tests", "exec")
    except (SyntaxError, ValueError) as error:
        raise CourseError(f"The tests are not valid Python ({error}): {source!r:.80}") from error
    tree = ast.parse(source)
    used, defined = names_used(tree), [n.name for n in tree.body if isinstance(n, _DEFINITIONS)]
    needs_candidate = "check" in defined and "check" not in used
    running = [
        node
        for node in tree.body
        if not isinstance(node, _DEFINITIONS) or is_test(node) or node.name in {*used, "check"}
    ]
    has_idle_comparison = any(
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Compare) for node in tree.body
    )
    if has_idle_comparison or not any(_asserts(n) for each in running for n in ast.walk(each)):
        raise CourseError(
            f"These tests would pass wrong code, as they run no `assert`: {source!r:.80}. Write "
            "assert lines, tests for pytest or unittest, or HumanEval's check(candidate)."
        )
    free = used - set(_names_bound(tree))
    owners = (getattr(n.value, "id", "") for n in ast.walk(tree) if isinstance(n, ast.Attribute))
    modules = {name: _MODULES[name] for name in owners if name in free and name in _MODULES}
    names = {name for name in free - modules.keys() if not hasattr(builtins, name)}
    imported = [n for n in ast.walk(tree) if getattr(n, "module", None) == "solution"]
    # A reply must not replace `abs` or `sorted`, unless the tests can be about nothing else.
    if not (names or imported or "check" in defined or "import solution" in source):
        names = free.intersection(_builtins_on_trial(tree))
    return Tests(source, sorted(names), modules, any(map(is_test, tree.body)), needs_candidate)


def read_tests(tests: object) -> Tests:
    """Read the tests in a row's cell. Any that could not fail are refused."""
    return _read(_source(tests))


def _relay(first: object, source: Any, target: Any) -> None:
    """Send `first`, and then whatever comes from `source`, until either side ends."""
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

    def tests_pass(text: str, row: Row) -> bool:
        entry_point = row.get("entry_point")  # HumanEval's name for this column
        return passes_tests(
            program_in(text),
            row[column],
            entry_point=entry_point,
            seconds=seconds,
            megabytes=megabytes,
            without_sandbox=without_sandbox,
        )

    return tests_pass
