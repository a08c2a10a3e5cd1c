"""Holding a tool to a time limit and a length, so that no call can stop a run."""

import asyncio
import inspect
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial, wraps
from types import FrameType
from typing import Any

Tool = Callable[..., Any]


class _TimeIsUp(BaseException):
    """Not an `Exception`, which a tool might catch."""


def _with_an_alarm(work: Callable[[], Any], seconds: float) -> Any:
    """In this thread, because such things as an SQLite connection work in no other."""

    here, rings = inspect.currentframe(), 0

    def stop_on_the_next_line(_: FrameType, event: str, __: Any) -> Any:
        if event == "line":
            raise _TimeIsUp
        return stop_on_the_next_line

    def ring(_: int, frame: FrameType | None) -> None:
        nonlocal rings
        rings += 1
        if rings > 1:  # the tool caught the first with a bare `except`, so stop it in there too
            while frame and frame is not here:
                frame.f_trace, frame = stop_on_the_next_line, frame.f_back
            sys.settrace(lambda *_: None)
        raise _TimeIsUp

    earlier, tracer = signal.signal(signal.SIGALRM, ring), sys.gettrace()
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        result = work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
        sys.settrace(tracer)
    if rings:
        raise _TimeIsUp
    return result


def _in_a_thread(work: Callable[[], Any], seconds: float) -> Any:
    """Where there is no alarm, as on Windows. A thread cannot be stopped, only left behind."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise _TimeIsUp
    return outcome.result()


@dataclass(frozen=True)
class ToolLimits:
    turns: int = 8  # how many times the model may call tools and read their results
    seconds: float = 10.0  # for one call
    characters: int = 1000  # of one result

    def _shortened(self, result: Any) -> str:
        text = str(result).encode(errors="replace").decode()  # a tokenizer refuses lone surrogates
        return text if len(text) <= self.characters else f"{text[: self.characters]} [cut off]"

    def _failure(self, name: str, error: BaseException) -> RuntimeError:
        """TRL shows the model the message of any exception."""
        if isinstance(error, _TimeIsUp):
            return RuntimeError(f"{name} did not finish within {self.seconds:g} seconds.")
        return RuntimeError(self._shortened(f"{type(error).__name__}: {error}"))

    def applied_to(self, tool: Tool) -> Tool:
        """The tool with its own name, signature and docstring, which the model is shown."""

        def plain(*args: Any, **kwargs: Any) -> str:
            is_main = threading.current_thread() is threading.main_thread()
            timed = _with_an_alarm if is_main and hasattr(signal, "setitimer") else _in_a_thread
            try:
                return self._shortened(timed(partial(tool, *args, **kwargs), self.seconds))
            except (Exception, SystemExit, _TimeIsUp) as error:
                raise self._failure(tool.__name__, error) from error

        async def waiting(*args: Any, **kwargs: Any) -> str:
            limit = asyncio.timeout(self.seconds)
            try:
                async with limit:
                    return self._shortened(await tool(*args, **kwargs))
            except (Exception, SystemExit) as error:
                cause = _TimeIsUp() if limit.expired() else error
                raise self._failure(tool.__name__, cause) from error

        return wraps(tool)(waiting if inspect.iscoroutinefunction(tool) else plain)
