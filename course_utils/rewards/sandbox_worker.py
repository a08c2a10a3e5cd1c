"""What runs inside the sandbox. It is a script, and imports nothing of the course.

A solution and its tests run in two processes, which pass copies of plain values through a pipe.
Any other object stays with the solution, and the tests get a stand-in that equals only itself. So
the solution cannot read the tests, end them early, or return an object that equals everything.
"""

import ast
import builtins
import importlib
import inspect
import json
import os
import resource
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any

PASSED, CANNOT_SEND = 42, 43  # no crash exits with these
_MOST_BYTES = 1_000_000  # of what is printed, of any file, and of one message
_GYM_SECONDS = 5

_COLLECTIONS: dict[str, Any] = {k.__name__: k for k in (list, tuple, set, frozenset, deque)}
# Values that travel as text, with how each is written and read. JSON has no very long integers.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "int": (int, hex, lambda text: int(text, 16)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "complex": (complex, str, complex),
    "Decimal": (Decimal, str, Decimal),
    "Fraction": (Fraction, str, Fraction),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
}


class Pipe:
    """A channel for values over standard input and output.

    It takes them over, so that nothing printed can pass for a value.
    """

    def __init__(self) -> None:
        self._in, self._out = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        with tempfile.TemporaryFile() as printed:
            os.dup2(printed.fileno(), 1)
            os.dup2(printed.fileno(), 2)

    def send(self, message: Any) -> None:
        self._out.write(json.dumps(message).encode() + b"\n")
        self._out.flush()

    def receive(self) -> Any:
        try:
            return json.loads(self._in.readline(_MOST_BYTES))
        except BaseException:
            os._exit(1)  # at once, or a test that expects an exception would be satisfied


def _packed(value: Any, other: Callable[[Any], Any]) -> Any:
    """A value as JSON. A Counter or a named tuple travels as the dictionary or tuple that it is."""
    if value is None or isinstance(value, bool | float | str):
        return value
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        plain = _packed(value.tolist(), other)
        return ["array", plain] if value.ndim else plain
    if isinstance(value, dict):
        return ["dict", [_packed(pair, other) for pair in value.items()]]
    if isinstance(value, range):
        return ["range", [value.start, value.stop, value.step]]
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [name, [_packed(each, other) for each in value]]
    for name, (kind, write, _) in _AS_TEXT.items():
        if isinstance(value, kind):
            return [name, write(value)]
    return ["other", other(value)]


def _unpacked(message: Any, other: Callable[[Any], Any]) -> Any:
    if message is None or isinstance(message, bool | float | str):
        return message
    name, content = message
    if name == "other":
        return other(content)
    if name == "array":
        return importlib.import_module("numpy").array(_unpacked(content, other))
    if name == "range":
        return range(*content)
    if name in _AS_TEXT:
        return _AS_TEXT[name][2](content)
    return (_COLLECTIONS | {"dict": dict})[name](_unpacked(each, other) for each in content)


def _awaited(result: Any) -> Any:
    return importlib.import_module("asyncio").run(result) if inspect.iscoroutine(result) else result


def _lineage(kind: type) -> list[str]:
    """The names of an exception's class and of those that it derives from."""
    return [each.__name__ for each in kind.__mro__]


def be_the_solution(pipe: Pipe) -> None:
    kept: dict[int, Any] = {}

    def keep(value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, Exception):
            return _lineage(value)
        kept[id(value)] = value
        return id(value)

    actions: dict[str, Any] = {"get": getattr, "set": setattr, "iter": iter, "next": next}
    actions |= {"len": len, "bool": bool, "str": str, "item": lambda target, key: target[key]}
    actions["call"] = lambda target, /, *args, **kwargs: target(*args, **kwargs)
    module = sys.modules["solution"] = ModuleType("solution")  # dataclasses look for it there
    exec(pipe.receive(), vars(module))
    pipe.send([keep(module), list(vars(module))])
    while True:
        action, packed = pipe.receive()
        args, kwargs = _unpacked(packed, kept.__getitem__)
        try:
            result = actions[action](*args, **kwargs)
            outcome = "awaited" if inspect.iscoroutine(result) else "returned"
            value = _packed(_awaited(result), keep)
        except Exception as error:
            outcome, value = "raised", _packed([_lineage(type(error)), error.args], keep)
        afterwards = _packed((args, kwargs), keep)
        pipe.send([outcome, value, afterwards if afterwards != packed else None])


def _change_in_place(ours: Any, theirs: Any) -> None:
    """Do to one of the tests' arguments what the solution did to its copy."""
    if isinstance(ours, dict | set):
        ours.clear()
        ours.update(theirs)
    elif isinstance(ours, list | deque):
        ours.clear()
        ours.extend(theirs)
    elif type(ours).__name__ == "ndarray":
        ours[...] = theirs


class _Solution:
    """The tests' end of the pipe."""

    def __init__(self, pipe: Pipe) -> None:
        self.pipe, self.calls = pipe, 0
        self.stand_ins: dict[int, _StandIn] = {}
        self.errors: dict[str, type[Exception]] = {}
        number, self.names = pipe.receive()
        self.module = self._stand_in(number)

    def _error(self, lineage: list[str]) -> type[Exception]:
        """Return the class that stands for one of the solution's exceptions.

        A built-in exception is itself, and the solution's own gets a class of the same name.
        """
        name, *bases = lineage
        known = getattr(builtins, name, None)
        if isinstance(known, type):
            return known if issubclass(known, Exception) else Exception
        if name not in self.errors:
            self.errors[name] = type(name, (self._error(bases),), {"__module__": "solution"})
        return self.errors[name]

    def _stand_in(self, content: Any) -> Any:
        if isinstance(content, list):
            return self._error(content)
        return self.stand_ins.setdefault(content, _StandIn(self, content))

    def ask(self, action: str, /, *args: Any, **kwargs: Any) -> Any:
        def number(value: Any) -> int:
            if isinstance(value, _StandIn):
                return value._number
            # After a call, the value may have come of a wrong result, which is no fault of theirs.
            is_the_tests = not self.calls or getattr(value, "__module__", "") == "__main__"
            os._exit(CANNOT_SEND if is_the_tests else 1)

        try:
            self.pipe.send([action, _packed((args, kwargs), number)])
            if action == "call":
                self.calls += 1
            outcome, value, afterwards = self.pipe.receive()
            value = _unpacked(value, self._stand_in)
            if afterwards:
                their_args, their_kwargs = _unpacked(afterwards, self._stand_in)
                theirs = [*their_args, *their_kwargs.values()]
                for pair in zip([*args, *kwargs.values()], theirs, strict=True):
                    _change_in_place(*pair)
            if outcome == "raised":
                value = self._error(value[0])(*value[1])
        except Exception:
            os._exit(1)  # as in `Pipe.receive`
        if outcome == "raised":
            raise value
        return importlib.import_module("asyncio").sleep(0, value) if outcome == "awaited" else value


class _StandIn:
    """A function, a class or an object of the solution, as the tests see it."""

    def __init__(self, solution: _Solution, number: int) -> None:
        vars(self).update(_ask=solution.ask, _number=number)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_pytest", "pytest")):  # it must not steer pytest or NumPy
            raise AttributeError(name)
        return self._ask("get", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask("set", self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ask("call", self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._ask("item", self, key)

    def __iter__(self) -> Iterator[Any]:
        return self._ask("iter", self)

    def __next__(self) -> Any:
        return self._ask("next", self)

    def __len__(self) -> int:
        return self._ask("len", self)

    def __bool__(self) -> bool:
        return self._ask("bool", self)

    def __str__(self) -> str:
        return self._ask("str", self)


class _PytestPlugin:
    """A plugin that counts the tests that pass, and runs async ones, which pytest does not."""

    passed = 0

    def pytest_runtest_setup(self, item: Any) -> None:
        is_unittest = hasattr(item.instance, "assertEqual")  # which has its own way to await
        test = item.obj
        if inspect.iscoroutinefunction(test) and not is_unittest:
            item.obj = lambda **fixtures: _awaited(test(**fixtures))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            self.passed += 1


def _passes_pytest(module: ModuleType) -> bool:
    """Whether the tests that a module has defined all pass. pytest finds it already imported."""
    import pytest

    module.__name__, module.__file__ = "test_reply", str(Path("test_reply.py").absolute())
    sys.modules[module.__name__] = module
    Path(module.__file__).touch()
    options = ["-x", "-s", "--tb=no", "--assert=plain", "--noconftest", "-c", os.devnull]
    options += ["--rootdir=.", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    plugin = _PytestPlugin()
    status = pytest.cmdline.main([*options, module.__file__], [plugin])
    return status == 0 and plugin.passed > 0


def be_the_tests(pipe: Pipe) -> None:
    source, names, modules, candidate, needs_pytest = pipe.receive()
    solution, module = _Solution(pipe), ModuleType("__main__")
    for name in names:
        if name in solution.names:
            setattr(module, name, getattr(solution.module, name))
    for name, full_name in modules.items():
        setattr(module, name, importlib.import_module(full_name))
    importable = sys.modules["solution"] = ModuleType("solution")
    vars(importable).update(
        __getattr__=lambda name: getattr(solution.module, name),
        __all__=[name for name in solution.names if name in names],
    )
    if needs_pytest:  # tests that would run themselves are run once, below
        for runner in ("unittest", "pytest"):
            vars(importlib.import_module(runner))["main"] = lambda *_, **__: 0
    try:
        exec(source, vars(module))
    except SystemExit as ending:
        if ending.code:
            os._exit(1)
    if candidate is not None:
        _awaited(module.check(getattr(solution.module, candidate)))
    if needs_pytest and not _passes_pytest(module):
        os._exit(1)
    os._exit(PASSED if solution.calls else 1)


def score_puzzles(pipe: Pipe) -> None:
    """Score Reasoning Gym answers, each in its own process, so that it cannot affect the next."""
    import reasoning_gym

    pipe.send("ready")
    while True:
        name, answer, entry = pipe.receive()
        score = reasoning_gym.get_score_answer_fn(name)
        if not (child := os.fork()):
            try:
                pipe._in.close()
                pipe._out.close()
                signal.alarm(_GYM_SECONDS)
                os._exit(PASSED if score(answer, ast.literal_eval(entry)) >= 1 else 1)
            finally:
                os._exit(1)
        pipe.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == PASSED)


if __name__ == "__main__":
    job, megabytes = sys.argv[1], int(sys.argv[2])
    limits = {"AS": megabytes * 2**20, "FSIZE": _MOST_BYTES, "CORE": 0, "NOFILE": 256}
    if job != "puzzles":
        limits["NPROC"] = 0
    for kind, most in limits.items():
        with suppress(ValueError):  # macOS has no limit on memory
            resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (most, most))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # too much output ends the process
    {"solution": be_the_solution, "tests": be_the_tests, "puzzles": score_puzzles}[job](Pipe())
