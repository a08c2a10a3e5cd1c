"""Telling from a table's headings which column is the prompt, and which the answer."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from course_utils.errors import CourseError, did_you_mean
from course_utils.reading.records import ReadOptions, column_name

# The first line with a match wins. Two matches on one line need the user to choose.
PROMPT_NAMES = (
    ("question", "prompt", "problem", "query", "instruction", "input", "questions", "prompts"),
    ("messages", "conversations", "conversation", "question_text", "problem_text", "text", "q"),
)
ANSWER_NAMES = (
    ("answer", "answers"),
    ("final_answer", "correct_answer", "gold_answer", "gold", "ground_truth", "expected_answer"),
    ("solution", "target", "label", "expected", "expected_output"),
    ("output", "response", "completion", "reference", "summary"),
    ("reward_model", "answerkey", "answer_key"),
)
# What TRL passes to a reward besides the data's own columns, so no column may have these names.
TRL_ARGUMENTS = (
    "prompts",
    "completions",
    "completion_ids",
    "trainer_state",
    "log_extra",
    "log_metric",
)


def wanted_names(options: ReadOptions) -> tuple[set[str], set[str]]:
    """Every name that the prompt column, and the answer column, might have."""
    prompts: Any = [[options.prompt_column]] if options.prompt_column else PROMPT_NAMES
    if options.template:
        prompts = [re.findall(r"{([^{}.\[!:]+)", options.template)]
    answers = [[options.answer_column]] if options.answer_column else ANSWER_NAMES
    return (
        {column_name(name) for line in prompts for name in line},
        {column_name(name) for line in answers for name in line},
    )


def _find(
    role: str,
    given: str | None,
    usual: Sequence[Sequence[str]],
    names: Collection[str],
    source: str,
) -> str | None:
    if given and column_name(given) not in names:
        hint = did_you_mean(column_name(given), names) or f" It has {listed(names)}."
        raise CourseError(f"{source} has no column '{given}'.{hint}")
    if given is not None:
        return column_name(given) or None
    for line in usual:
        found = [name for name in names if name in line]
        if len(found) > 1:
            raise CourseError(
                f"In {source}, any of {listed(found)} could be the {role}. "
                f"Choose one with --{role}-column."
            )
        if found:
            return found[0]
    return None


def listed(names: Collection[str]) -> str:
    return ", ".join(repr(name[:30]) for name in list(names)[:10]) or "none"


def answer_name_among(names: Collection[str], options: ReadOptions) -> str | None:
    """The likeliest answer column, before anything has been checked."""
    if options.answer_column is not None:
        asked = column_name(options.answer_column)
        return asked if asked in names else None
    return next((name for line in ANSWER_NAMES for name in line if name in names), None)


def choose_columns(
    names: list[str], numbering: Collection[str], options: ReadOptions, source: str
) -> tuple[str | None, str | None]:
    """The prompt's column and the answer's. `numbering` are those that only count the rows."""
    asked = column_name(options.answer_column or "")
    free = [name for name in names if name != asked]
    if not options.prompt_column:
        is_alpaca = "instruction" in names
        free = [n for n in free if n not in numbering and not (is_alpaca and n == "input")]
    prompt = None
    if not options.template and not (
        prompt := _find("prompt", options.prompt_column, PROMPT_NAMES, free, source)
    ):
        raise CourseError(
            f"{source} has no 'question' column; it has {listed(names)}. Choose one with "
            f"--prompt-column, or make the prompt from several: --prompt-template "
            f"'Solve {{{names[0] if names else 'column'}}}'."
        )
    others = [name for name in names if name != prompt]
    answer = _find("answer", options.answer_column, ANSWER_NAMES, others, source)
    for name in others:
        if name != answer and name in TRL_ARGUMENTS:
            raise CourseError(f"{source} has a column '{name}', which TRL uses itself. Rename it.")
    return prompt, answer
