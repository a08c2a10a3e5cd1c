"""The one exception for a mistake that the user can put right."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

# A command in backticks, or a user's text in quotes, is matched only so as to be left alone.
_FLAG = re.compile(r"`[^`]*`|(?<!\w)'[^']*'|(?<![\w-])--([a-z][a-z-]+)")
_ARGUMENTS = {"from": "start_from=", "reward": "rewards=", "level": "levels="} | {
    name: f"{name}=True"
    for name in ("resume", "keep_best", "overwrite", "public", "trust_code", "use_wandb")
}


def _as_argument(found: re.Match[str]) -> str:
    name = (found[1] or "").replace("-", "_")
    return _ARGUMENTS.get(name, f"{name}=") if name else found[0]


class CourseError(ValueError):
    """Names a cause and its fix. The command line prints it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows: the message alone, with each flag as its Python argument."""
        return [f"{type(self).__name__}: {_FLAG.sub(_as_argument, str(self))}"]


class DiskFull(CourseError):
    """A file could not be written, for lack of space."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known word is close."""
    close = get_close_matches(word, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def first_line(error: BaseException) -> str:
    """The part of a library's error that fits in a short message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def require_enough_prompts(count: int, in_a_batch: int, remedy: str = "shrink the batch") -> None:
    if count < in_a_batch:
        raise CourseError(
            f"The data has {count} row(s), and one batch takes {in_a_batch} prompts, so there "
            f"would be no step at all. Add rows, or {remedy}."
        )


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise CourseError(f"{name} cannot be {value}. Give a number above 0.")


def require_one_of(kind: str, given: str, known: Collection[str]) -> None:
    if given not in known:
        raise CourseError(f"There is no {kind} '{given}'. Choose {', '.join(known)}.")
