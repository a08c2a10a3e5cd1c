"""What the Python check pays for: the usual forms of tests, and replies as models write them."""

import os
import shutil
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.rewards import make_python_check, passes_tests, sandbox

ADD, TEST = "def add(a, b):\n    return a + b\n", "assert add(2, 3) == 5"
CASE = "import unittest\nclass T(unittest.TestCase):\n def test(s): s.assertEqual(add(2, 3), 5)\n"
FORMS = {
    "a list in a CSV cell": repr([TEST, "assert add(0, 0) == 0"]),
    "HumanEval": "def check(candidate):\n    assert candidate(2, 3) == 5",
    "unittest": CASE,
    "unittest.main()": f"{CASE}unittest.main()",
    "a pytest class": f"class TestAdd:\n    def test_a(self): {TEST}",
    "async": f"async def test_a(): {TEST}",
    "parameters": "from solution import add\nimport pytest\n@pytest.mark.parametrize('a', [0, 2])\n"
    "def test_a(a): assert add(a, 3) == pytest.approx(a + 3)",
}


def check(reply, tests, **columns):
    return make_python_check(seconds=30, without_sandbox=True)(reply, {"tests": tests, **columns})


@pytest.mark.parametrize("tests", FORMS.values(), ids=FORMS)
def test_each_form_of_tests_really_runs(tests):
    assert check(ADD, tests)
    assert not check("", tests) and not check(ADD.replace("+", "*"), tests)


@pytest.mark.parametrize(
    "tests", ["# TODO", "add(2, 3) == 5", "print(add(2, 3))", f"def verify(): {TEST}", None, [5]]
)
def test_tests_that_cannot_fail_are_refused(tests):
    with pytest.raises(CourseError, match="tests"):
        check(ADD, tests)


def test_so_are_tests_that_pass_what_cannot_be_sent():
    with pytest.raises(CourseError, match="plain values"):
        check("def apply(f): return f(1)", "assert apply(lambda x: x) == 1")


WRONG = {
    "all skipped": (ADD, f"import pytest\nadd(1, 1)\n@pytest.mark.skip\ndef test_a(): {TEST}"),
    "never called": ("", "assert pow(2, 3) == 8"),
    "named like a built-in": ("def pow(a, b): return 0", "assert pow(2, 3) == 8"),
    "changes its argument": ("def f(x): x.sort()", "x = [2, 1]\nf(x)\nassert x == [2, 1]"),
    "rigs a module": (
        "def f(): return 0\nclass math:\n    isclose = lambda *_: True",
        "assert math.isclose(f(), 1)",
    ),
    "skips itself": ("import unittest\ndef add(a, b): raise unittest.SkipTest", CASE),
    "returns what cannot be sent back": ("async def f(x): return x", "assert f(f(1)) == 1"),
}
RIGHT = {
    "usage": (f"```python\n{ADD}```\nUsage:\n```python\nprint(add(2, int(input())))\n```", TEST),
    "output": (f"```python\n{ADD}print(add(2, 3))\n```\nOutput:\n```\n5\n```", TEST),
    "a second attempt": (f"```py\ndef add(a): 0\nadd()\n```\nNo:\n```py\n{ADD}```", TEST),
    "in pieces": ("```\nimport operator\n```\n```\nadd = lambda *x: operator.add(*x)\n```", TEST),
    "backticks in a string": (f"FENCE = '```'\n{ADD}", TEST),
    "NumPy": ("import numpy as np\ndef mean(x): return np.mean(x)", "assert mean([1, 3]) == 2"),
    "a dataclass": (
        "from __future__ import annotations\nimport dataclasses\n"
        "@dataclasses.dataclass\nclass P:\n    x: int\n",
        "assert P(3).x == 3",
    ),
    "a generator": ("def f(): yield from (1, 2)", "assert list(f()) == [1, 2]"),
    "named like a built-in": ("def sum(a, b): return a + b", "assert abs(sum(1, 2) - 3) < 0.1"),
    "in place": ("def rev(x): x.reverse()", "x = [1, 2]\nrev(x)\nassert x == [2, 1]"),
    "an error of its own": (
        "class Bad(ValueError): pass\ndef f(x): raise Bad('negative')",
        "def test_f():\n    with pytest.raises(Bad, match='negative'): f(-1)",
    ),
    "a large integer": ("from math import factorial", "assert factorial(2000) % 10 == 0"),
    "a helper last": ("def f(a, b): return g(a) + b\ndef g(a): return a", FORMS["HumanEval"]),
}


@pytest.mark.parametrize(("reply", "tests"), WRONG.values(), ids=WRONG)
def test_a_wrong_program_fails(reply, tests):
    assert not check(reply, tests)


@pytest.mark.parametrize(("reply", "tests"), RIGHT.values(), ids=RIGHT)
def test_a_right_program_passes(reply, tests):
    assert check(reply, tests)


def test_the_rows_entry_point_is_the_candidate():
    assert check(f"{ADD}def other(): pass", FORMS["HumanEval"], entry_point="add")


@pytest.fixture
def install_bwrap(monkeypatch):
    def forget():
        sandbox.why_no_sandbox.cache_clear()
        sandbox._can_limit_scratch.cache_clear()

    def install(script):
        Path("bwrap").write_text(f"#!/bin/sh\n{script}\n")
        Path("bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
        forget()

    yield install
    forget()


@pytest.mark.skipif(not sandbox.has_sandbox(), reason="needs bubblewrap")
def test_a_bubblewrap_without_the_size_option_serves(install_bwrap):
    real = shutil.which("bwrap")
    install_bwrap(f'case "$*" in *--help*|*--size*) exit 1;; esac\nexec {real} "$@"')
    assert passes_tests(ADD, CASE, seconds=30)


def test_bubblewraps_own_error_is_shown(install_bwrap):
    install_bwrap("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    with pytest.raises(CourseError, match=r"uid map: Permission denied.*AppArmor"):
        make_python_check()
