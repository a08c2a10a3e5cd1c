"""From replies to marked answers: right or wrong by the task's check, and their rewards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

from course_utils.evaluation.scores import Answer, Scores
from course_utils.reading.records import Row, first_answer
from course_utils.rewards import Reply, Rubric, Tags, check_answer, is_correct, transcript
from course_utils.tasks.checks import Check, check_as_reward, gives_answer

Checker = Callable[[str, str], bool]  # (a model's text, the gold) -> whether it is right


def as_check(checker: Checker | None, otherwise: Check | None = gives_answer) -> Check | None:
    if checker is None:
        return otherwise
    return wraps(checker)(lambda text, row: bool(checker(text, row.get("answer", ""))))


@dataclass(frozen=True)
class Script:
    """One model's replies to the rows, and the tags that its chat template leads it to use."""

    replies: Sequence[Reply]
    tags: Tags
    groups: Sequence[str] | None = None  # of the rows, if the task has a `group_column`


def _verdicts(check: Check, rows: Sequence[Row], script: Script) -> list[Any]:
    """Lenient, strict and readable. A task's own check has one verdict, and gives no reason."""
    if check is not gives_answer:
        (marks,) = Rubric(check_as_reward(check, script.tags)).score(rows, script.replies).values()
        return [(bool(mark), bool(mark), None) for mark in marks]
    verdicts = []
    for reply, row in zip(script.replies, rows, strict=True):
        asked = (script.tags.after_thinking(reply.completion), row.get("answer", ""))
        lenient = check_answer(*asked, answer_tag=script.tags.answer, question=row["prompt"])
        strict = is_correct(*asked, strict=True, answer_tag=script.tags.answer)
        verdicts.append((lenient.correct, strict, lenient.readable))
    return verdicts


def checked(check: Check | None, rows: Sequence[Row], script: Script) -> Scores:
    marks = _verdicts(check, rows, script) if check else [(None, None, None)] * len(rows)
    groups: Sequence[str | None] = script.groups or [None] * len(rows)
    return Scores(
        [
            Answer(
                question=row["prompt"][-1]["content"],
                gold=first_answer(row),
                text=transcript(reply.completion).strip(),
                tokens=len(reply.token_ids),
                cut_off=reply.cut_off,
                correct=lenient,
                strictly_correct=strict,
                readable=readable,
                group=group,
            )
            for row, reply, (lenient, strict, readable), group in zip(
                rows, script.replies, marks, groups, strict=True
            )
        ]
    )


def marked(
    check: Check | None, rubric: Rubric | None, rows: Sequence[Row], scripts: Sequence[Script]
) -> list[Scores]:
    """Several models' replies to one row reach the rewards as one group, as rivals would in
    training. That is how a pairwise reward can set a model against its baseline.
    """
    results = [checked(check, rows, script) for script in scripts]
    if rubric is None:
        return results
    groups = zip(*(script.replies for script in scripts), strict=True)
    scores = rubric.score([row for row in rows for _ in scripts], [r for g in groups for r in g])
    by_reply = [dict(zip(scores, each, strict=True)) for each in zip(*scores.values(), strict=True)]
    counted = [name for name, weight in zip(rubric.names, rubric.weights, strict=True) if weight]
    is_whole = [all(each[name] is not None for name in counted) for each in by_reply]
    # A missing score is not a 0, so it leaves no total. But if no reply has every score, then each
    # reward covers its own kind of row, and TRL's sum is the right one.
    is_shared_out = not any(is_whole) and all(
        any(score is not None for score in scores[name]) for name in counted
    )
    totals = zip(rubric.totals(scores), is_whole, strict=True)
    kept = [total if whole or is_shared_out else None for total, whole in totals]
    return [
        Scores(
            [
                replace(answer, reward=kept[place], scores=by_reply[place])
                for row, answer in enumerate(result.answers)
                for place in [row * len(scripts) + model]
            ]
        )
        for model, result in enumerate(results)
    ]
