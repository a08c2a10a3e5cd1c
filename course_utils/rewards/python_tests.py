"""Reading a row's Python tests before they run: their form, and what they ask of a reply."""

import ast
import builtins
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from course_utils.errors import CourseError

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MODULES = {name: name for name in (*sys.stdlib_module_names, "pytest", "numpy")} | {"np": "numpy"}
_ASSERTING_CALL = re.compile(r"assert|fail|raises$|exit$")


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
    """Tests from a row's cell. Any that could not fail are refused."""
    return _read(_source(tests))
