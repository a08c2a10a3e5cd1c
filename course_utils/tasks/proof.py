"""Trying a task's check on its rows, before anything is trained on it."""

import time
from collections.abc import Sequence

from course_utils._console import notify
from course_utils.errors import CourseError
from course_utils.reading.records import Row
from course_utils.rewards import Reply, Rubric, Tags
from course_utils.rewards.rubric import RewardError
from course_utils.tasks.checks import check_as_reward, gives_answer
from course_utils.tasks.task import Task
from course_utils.tasks.tools import Episode

_CONSTANT = "I am not sure."
_SECONDS = 60  # for a slow check, after which no more rows are tried
_FEWEST_ROWS = 5  # with fewer, one reply may be right for them all


def passes_check(task: Task, row: Row, reply: str | Episode) -> bool:
    """Whether a reply, or an episode that has been played, passes the task's check."""
    assert task.check is not None
    if isinstance(reply, str):
        given = Reply(reply, [], False)
    else:
        given = Reply(reply.messages, [], False, environment=reply.environment)
    (marks,) = Rubric(check_as_reward(task.check, Tags())).score([row], [given]).values()
    return bool(marks[0])


def _passes_by_saying(task: Task, row: Row, text: str) -> bool:
    if not task.toolbox:
        return passes_check(task, row, text)
    episode = Episode(task.toolbox, row)
    episode.replay([text])
    return passes_check(task, row, episode)


def _prove_on(task: Task, row: Row, place: str) -> None:
    # In an environment, doing nothing can be right. And a player that is copied may lose a game.
    if task.environment:
        return
    if _passes_by_saying(task, row, ""):
        raise CourseError(
            f"The task's check passes an empty reply to {place}, so the model would learn to say "
            "nothing. Mend the check, or remove that row."
        )
    good = task.demonstrated_episode(row) if task.demonstrate else None
    if good and not passes_check(task, row, good):
        raise CourseError(
            f"The task's check fails its own demonstration for {place}: "
            f"{good.messages[-1]['content']!r:.80}. Mend one of them, or remove that row."
        )


def prove_check(task: Task, rows: Sequence[Row]) -> None:
    """Refuses a check that passes an empty or a constant reply, or fails the demonstration.

    A row on which the check raises an error is named now, and not in the middle of the run.
    """
    if task.check in (None, gives_answer):  # the usual check has its gold answers read instead
        return
    deadline, constant_passes, tried = time.monotonic() + _SECONDS, True, 0
    for tried, row in enumerate(rows, start=1):
        place = f"training row {tried} ({row['prompt'][-1]['content']!r:.60})"
        try:
            _prove_on(task, row, place)
            constant_passes = constant_passes and _passes_by_saying(task, row, _CONSTANT)
        except RewardError as error:
            raise CourseError(f"The task's check cannot be used on {place}. {error}") from error
        if time.monotonic() > deadline and tried < len(rows):
            notify(f"The check is slow, so it was tried on {tried} of the {len(rows)} rows.")
            break
    if constant_passes and tried >= _FEWEST_ROWS:
        raise CourseError(
            f"The task's check passes {_CONSTANT!r} as the reply to every row, so the model need "
            "not read the question. Make the check compare the reply with the row."
        )
