"""The few-shot baseline: worked examples from the training rows, put before each question."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from course_utils.errors import CourseError
from course_utils.reading.columns import question_key
from course_utils.reading.records import Row
from course_utils.tasks.task import Task
from course_utils.tasks.tools import Message

Example = tuple[str, str | list[Message]]  # a question, and the reply or episode to show for it


def with_examples(rows: Sequence[Row], examples: Iterable[Example]) -> list[Row]:
    """The rows with each (question, reply) as an earlier turn, after any system message."""
    turns: list[Message] = []
    for question, reply in examples:
        turns.append({"role": "user", "content": question})
        turns += [{"role": "assistant", "content": reply}] if isinstance(reply, str) else reply

    def prompt(chat: list[dict[str, str]]) -> list[dict[str, str]]:
        start = int(chat[0]["role"] == "system")
        return [*chat[:start], *turns, *chat[start:]]

    return [row | {"prompt": prompt(row["prompt"])} for row in rows]


def worked_examples(task: Task, shots: int, tested: Sequence[Row]) -> list[Example]:
    """Training rows, drawn at random, that are not being tested, each with its demonstration."""
    if task.built_in and task.built_in.examples:
        rows = replace(task, rows=task.built_in.examples(task.difficulty)).load()
    else:
        rows = task.load_for_demonstrations("train")
        rows = [rows[number] for number in task.sampling_order(len(rows))]
    taken, examples = set(map(question_key, tested)), []
    for row in rows:
        if question_key(row) not in taken and (episode := task.demonstrated_episode(row)):
            reply = episode.messages if task.toolbox else episode.messages[0]["content"]
            examples.append((episode.prompt[-1]["content"], reply))
        if len(examples) == shots:
            return examples
    if all(task.demonstration(row) is None for row in rows):
        raise CourseError(
            "There is no reply to show as an example: --shots and shots= need gold answers, or a "
            "task with a `demonstrate` function."
        )
    raise CourseError(
        f"The task has a demonstration for {len(examples)} training row(s) that are not being "
        f"tested, too few for {shots} example(s). Add --split test, or lower --shots."
    )
