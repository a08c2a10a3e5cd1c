"""A rubric: named and weighted reward functions, and the rules by which each is called.

There is one policy for what a reward may return or do wrong. Training, evaluation, the audit and
the plain loop all follow it, by calling rewards through `guarded`.
"""

import asyncio
import inspect
import math
import re
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from course_utils._console import notify
from course_utils.errors import CourseError, first_line
from course_utils.reading.columns import TRL_ARGUMENTS
from course_utils.reading.records import Row
from course_utils.rewards.completions import Reply, completion_text

Reward = Callable[..., Any]
Score = float | None  # None is "not scored"

PATIENCE = 30.0  # seconds before a call that has not returned gets a notice
RETRY_WAITS = (1.0, 4.0, 16.0)  # seconds before each new try of a reward whose server failed
# By name, so that requests, httpx, aiohttp and the makers' own clients need not be imported.
_NETWORK_FAULT = re.compile(r"Connect|Timeout(?!Expired)|Network|RemoteProtocol|URLError|RateLimit")
_LARGEST = 3e38  # TRL keeps rewards in 32 bits, where anything larger is infinite
_NOT_THE_USERS = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
)


class RewardError(CourseError):
    """Raised when a reward breaks the rules.

    The audit reports that as a finding, and everything else stops.
    """

    def __init__(
        self, name: str, kind: str = "", detail: str = "", line: str = "", row: str = ""
    ) -> None:
        super().__init__(f"{name} failed: {detail}{line}{row}." if kind else name)
        self.kind, self.detail, self.line = kind, detail, line


def reward_name(reward: Reward) -> str:
    """Return the name of a reward's curve in TRL's logs."""
    reward = getattr(reward, "func", reward)  # a functools.partial
    return getattr(reward, "__name__", type(reward).__name__)


def is_async(reward: Reward) -> bool:
    reward = getattr(reward, "func", reward)
    return any(map(inspect.iscoroutinefunction, (reward, type(reward).__call__)))


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the one event loop on which async rewards run.

    It is kept for good, as in TRL: a client's connections belong to the loop that opened them.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def awaited(result: Any) -> Any:
    if not inspect.iscoroutine(result):
        return result
    return asyncio.run_coroutine_threadsafe(result, _event_loop()).result()


def check_signature(
    reward: Reward,
    columns: Collection[str],
    *,
    caller: str = "TRL",
    arguments: Collection[str] = TRL_ARGUMENTS,
) -> None:
    """Refuse a function that could not be called on data with these columns."""
    passed = [name for name in columns if name != "prompt"]
    try:
        inspect.signature(reward).bind(**dict.fromkeys([*arguments, *passed]))
    except TypeError as error:
        raise CourseError(
            f"{caller} cannot call {reward_name(reward)}: {error}. It passes prompts, completions, "
            f"completion_ids and the data's columns ({', '.join(passed) or 'none'}) by name. "
            "Ask only for those, and take the rest with **kwargs."
        ) from None


def users_line(frames: Sequence[traceback.FrameSummary]) -> str:
    """The innermost line that is not in a library, as words to add to a message."""
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    if not own:
        return ""
    code = f" (`{own[-1].line}`)" if own[-1].line else ""
    return f", at {Path(own[-1].filename).name}, line {own[-1].lineno}{code}"


def users_function(reward: Reward) -> Any:
    """Return the function that is inside any wrappers, ours or the user's."""
    inner = inspect.unwrap(getattr(reward, "func", reward))
    return getattr(inner, "users_code", inner)


def _definition(reward: Reward) -> str:
    code = getattr(users_function(reward), "__code__", None)
    frames = [traceback.FrameSummary(code.co_filename, code.co_firstlineno, "")] if code else []
    return users_line(frames)


def _row_shown(arguments: Mapping[str, Any], place: int, lead: str = "on the row") -> str:
    prompt, reply = (completion_text(arguments[k][place]) for k in ("prompts", "completions"))
    return f", {lead} {prompt!r:.120} with the reply {reply!r:.120}"


def _row_that_raises(reward: Reward, arguments: Mapping[str, Any], error: Exception) -> str:
    """Find the row on which a reward fails, and return it as words to add to a message.

    A reward takes a whole batch, so the row is found by trying each alone, for a while.
    """
    size, started = len(arguments["completions"]), time.monotonic()
    for place in range(size):
        alone = {k: [v[place]] if isinstance(v, list) else v for k, v in arguments.items()}
        try:
            awaited(reward(**alone))
        except Exception as again:
            if repr(again) == repr(error):
                return _row_shown(arguments, place)
        if time.monotonic() - started > PATIENCE:
            break
    return _row_shown(arguments, 0, "in the batch that starts with")


def as_scores(result: Any, name: str, reward: Reward, arguments: Mapping[str, Any]) -> list[Score]:
    """What a reward returned, as one finite number or None for each completion."""
    wanted = len(arguments["completion_ids"])

    def fault(kind: str, detail: str, place: int | None = None) -> RewardError:
        lead = "in the batch that starts with" if place is None else "on the row"
        row = _row_shown(arguments, place or 0, lead) if "prompts" in arguments else ""
        return RewardError(name, kind, detail, _definition(reward), row)

    rule = "must return a list with one score for each completion"
    is_list = hasattr(result, "__iter__") and not isinstance(result, str | bytes | Mapping)
    if not is_list or getattr(result, "ndim", 1) == 0:
        raise fault("wrong type", f"it returned {result!r:.60}, and {rule}")
    values = list(result)
    if len(values) != wanted:
        raise fault("wrong length", f"it gave {len(values)} for {wanted} completions, and {rule}")
    scores: list[Score] = []
    for place, value in enumerate(values):
        try:
            score = math.nan if value is None else float(value + 0)  # text cannot be added to
        except (TypeError, ValueError, OverflowError, RuntimeError):
            raise fault("wrong type", f"it gave {value!r:.60}, not a number", place) from None
        if abs(score) > _LARGEST:
            raise fault("not finite", f"it gave {score} (None means not scored)", place)
        scores.append(None if math.isnan(score) else score)
    return scores


def _may_pass(error: Exception) -> bool:
    """Whether an error is that of a server which is busy or out of reach."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            status = getattr(holder, name, None)
            if isinstance(status, int):
                return status in (408, 429) or status >= 500
    return any(_NETWORK_FAULT.search(kind.__name__) for kind in type(error).__mro__)


def _with_retries(reward: Reward, arguments: Mapping[str, Any]) -> Any:
    for wait in RETRY_WAITS:
        try:
            return awaited(reward(**arguments))
        except Exception as error:
            if not _may_pass(error):
                raise
        time.sleep(wait)
    return awaited(reward(**arguments))


def guarded(reward: Reward, name: str, *, find_row: bool = True) -> Reward:
    """Wrap `reward` as a plain function that returns valid scores or raises a `RewardError`."""
    has_been_slow = False

    def tell_of_wait(thread: int) -> None:
        nonlocal has_been_slow
        has_been_slow, frame = True, sys._current_frames().get(thread)
        stack = traceback.extract_stack(frame) if frame and not is_async(reward) else []
        notify(
            f"The reward {name} has not returned after {PATIENCE:g} seconds"
            f"{users_line(stack) or _definition(reward)}. Still waiting. If it calls a server or "
            "runs code, give that a time limit, and return None when the time is up."
        )

    @contextmanager
    def watching_the_clock() -> Iterator[None]:
        timer = threading.Timer(PATIENCE, tell_of_wait, [threading.get_ident()])
        timer.daemon = True
        if not has_been_slow:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()

    @wraps(reward)
    def call(**arguments: Any) -> list[Score]:
        try:
            with watching_the_clock():
                return as_scores(_with_retries(reward, arguments), name, reward, arguments)
        except Exception as error:
            is_memory = type(error).__name__ == "OutOfMemoryError"  # which has its own advice
            if is_memory or isinstance(error, RewardError):
                raise
            detail = f"{type(error).__name__}: {first_line(error)}"
            if isinstance(error, KeyError):
                columns = [key for key in arguments if key not in TRL_ARGUMENTS]
                detail += f" (the data's columns are {', '.join(['prompt', *columns])})"
            line = users_line(traceback.extract_tb(error.__traceback__))
            row = ""
            if _may_pass(error):
                detail += f" (tried {len(RETRY_WAITS) + 1} times)"
            elif find_row:
                row = _row_that_raises(reward, arguments, error)
            raise RewardError(name, "raises", detail, line, row) from error

    return call


def finished_only(reward: Reward, end_token_ids: Collection[int]) -> Reward:
    """Wrap `reward` so that a completion that was cut off gets no more than 0.

    The end of such a completion is there by luck.
    """

    def capped(result: Any, arguments: dict[str, Any]) -> list[Score]:
        scores = as_scores(result, reward_name(reward), reward, arguments)
        return [
            score if score is None or (ids and ids[-1] in end_token_ids) else min(score, 0.0)
            for score, ids in zip(scores, arguments["completion_ids"], strict=True)
        ]

    def gated(**arguments: Any) -> list[Score]:
        return capped(reward(**arguments), arguments)

    async def gated_async(**arguments: Any) -> list[Score]:
        return capped(await reward(**arguments), arguments)

    wrapper: Reward = wraps(reward)(gated_async if is_async(reward) else gated)
    wrapper.__name__ = reward_name(reward)
    return wrapper


def unique_names(names: Iterable[str]) -> list[str]:
    """Add its position to each name that is taken, so that each reward has its own curve."""
    unique: list[str] = []
    for position, name in enumerate(names, start=1):
        while name in unique:
            name = f"{name}_{position}"
        unique.append(name)
    return unique


def checked_weights(weights: Sequence[float] | None, count: int) -> list[float]:
    weights = [1.0] * count if weights is None else list(weights)
    if len(weights) != count or not all(map(math.isfinite, weights)):
        raise CourseError(f"Give one finite weight for each of the {count} reward(s).")
    return weights


def trainer_arguments(step: int = 1, max_steps: int = 1) -> dict[str, Any]:
    """Stand-ins for what TRL tells a reward about the run itself."""
    return {
        "trainer_state": SimpleNamespace(
            global_step=step, max_steps=max_steps, epoch=step / max_steps, log_history=[]
        ),
        "log_extra": lambda *_, **__: None,
        "log_metric": lambda *_, **__: None,
    }


def reward_arguments(rows: Sequence[Row], replies: Sequence[Reply]) -> dict[str, Any]:
    """The keyword arguments that TRL makes from rows and one reply to each."""
    if len(rows) != len(replies) or not rows:
        raise CourseError(f"Give one reply for each row, not {len(replies)} for {len(rows)}.")
    return {
        **{name: [row.get(name) for row in rows] for name in rows[0] if name != "prompt"},
        "prompts": [row["prompt"] for row in rows],
        "completions": [reply.completion for reply in replies],
        "completion_ids": [reply.token_ids for reply in replies],
    }


def environments_of(replies: Sequence[Reply]) -> dict[str, Any]:
    """Return the `environments` argument of a reward, if the replies have any.

    It is the one argument that is not copied for each reward, since it may hold anything.
    """
    found = [reply.environment for reply in replies]
    return {} if found[0] is None else {"environments": found}


class Rubric:
    """Reward functions with TRL's signature, plain or async, and a weight for each.

    Give a list, or a dictionary if you want to choose their names.

    >>> rubric = Rubric([solved, tidy], weights=[1, 0.2])
    >>> rubric.totals(rubric.score(rows, replies))
    """

    def __init__(
        self,
        rewards: Reward | Sequence[Reward] | Mapping[str, Reward],
        weights: Sequence[float] | None = None,
    ) -> None:
        given = [rewards] if callable(rewards) else rewards
        self.functions = list(given.values() if isinstance(given, Mapping) else given)
        if not self.functions or not all(map(callable, self.functions)):
            raise CourseError("A rubric needs reward functions. Give one, or a list of them.")
        self.names = unique_names(given if isinstance(given, Mapping) else map(reward_name, given))
        self.weights = checked_weights(weights, len(self.functions))
        self._calls = list(map(guarded, self.functions, self.names))

    def reweighted(self, weights: Sequence[float] | None) -> "Rubric":
        """The same rewards with other weights. None keeps these."""
        named = dict(zip(self.names, self.functions, strict=True))
        return Rubric(named, self.weights if weights is None else weights)

    def score(
        self,
        rows: Sequence[Row],
        replies: Sequence[Reply],
        about_the_run: Mapping[str, Any] | None = None,
    ) -> dict[str, list[Score]]:
        """Each reward's score for each reply, before weighting. None means "not scored"."""
        arguments = reward_arguments(rows, replies)
        extras = trainer_arguments() if about_the_run is None else about_the_run
        extras = {**extras, **environments_of(replies)}
        calls = zip(self.names, self._calls, strict=True)
        return {name: call(**deepcopy(arguments), **extras) for name, call in calls}

    def totals(self, scores: Mapping[str, Sequence[Score]]) -> list[Score]:
        """TRL's weighted sum: a missing score adds 0, unless the reply has no score at all."""
        weighted = (
            [w * score for w, score in zip(self.weights, each, strict=True) if score is not None]
            for each in zip(*(scores[name] for name in self.names), strict=True)
        )
        return [sum(parts) if parts else None for parts in weighted]

    def __repr__(self) -> str:
        return " + ".join(f"{w:g} x {n}" for w, n in zip(self.weights, self.names, strict=True))
