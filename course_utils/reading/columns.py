"""From a table's records to rows: a chat prompt, an answer, and the other columns."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from course_utils._console import warn_once
from course_utils.errors import CourseError
from course_utils.reading.answers import Placed, as_letters, gold_answers
from course_utils.reading.names import TRL_ARGUMENTS, choose_columns, listed, wanted_names
from course_utils.reading.pictures import IMAGE, picture_digest, picture_of, with_picture_file
from course_utils.reading.records import (
    Columns,
    ReadOptions,
    Records,
    Row,
    as_text,
    column_name,
    require_within_limits,
    tidied,
)
from course_utils.reading.shapes import (
    BEFORE_QUESTION,
    OPTION_LISTS,
    as_chat,
    as_passage,
    content_text,
    joining_template,
    lettered,
)
from course_utils.reading.tool_calls import TOOLS, Message, offer_tools

_NOT_FOR_THE_MODEL = re.compile(
    "answer|solution|working|reason|rationale|explan|output|response|completion|reference|summary"
    "|note|comment|source|chosen|rejected|test|rubric|target|label|gold|expected|^tools$|^accepted$"
    "|^image$"
)
# Such a column may be part of the question, or may give its answer away.
_MAY_BE_A_SOLUTION = re.compile("equation|formula|program|sql|query|code|step|proof|deriv")
_PARTS_OF_A_QUESTION = ("input", *BEFORE_QUESTION, *OPTION_LISTS)
_BLANK_OPTION = re.compile(r"\n[A-J]\) (?=\n|$)")

_A_COUNT = re.compile(r"[#(]?\d+(\.\d+)?([eE]\+?\d+)?\)?")  # 1, 1.0, 1E+00, #1 or 1)


def _filled_in(template: str, record: dict[str, Any], where: str) -> str:
    try:
        shown = {name: as_passage(value) or value for name, value in record.items()}
        return template.format_map(Columns({k: "" if v is None else v for k, v in shown.items()}))
    except (LookupError, ValueError, AttributeError, TypeError) as error:
        raise CourseError(
            f"The prompt template cannot be filled in from {where} ({type(error).__name__}: "
            f"{error}). The columns are {listed(record)}. Write a literal brace as {{{{ or }}}}."
        ) from None


def _with_parts(kept: Placed, options: ReadOptions) -> None:
    """Make each dotted name, such as reward_model.ground_truth, a column of its own."""
    for given in filter(None, (options.prompt_column, options.answer_column)):
        column, *path = given.split(".")
        if not path or column_name(given) in kept[0][1]:
            continue
        for _, record in kept:
            part = record.get(column_name(column))
            for key in path:
                part = part.get(key) if isinstance(part, dict) else None
            if part is not None:
                record[column_name(given)] = part


def _numbering(kept: Placed, names: Collection[str]) -> list[str]:
    """Columns that run 1, 2, 3, such as "Question #", where another column has words."""
    top = [record for _, record in kept[:50]]
    cells = {
        name: list(filter(None, (str(r.get(name)).strip(".-") for r in top))) for name in names
    }
    counts = [name for name in names if cells[name] and all(map(_A_COUNT.fullmatch, cells[name]))]
    others = set(names) - {*counts} - wanted_names(ReadOptions())[1]
    return counts if any(isinstance(top[0].get(name), str) for name in others) else []


def _warn_of_unused_text(kept: Placed, unused: Collection[str], prompt: str, source: str) -> None:
    for name in unused:
        cells = [record.get(name) for _, record in kept[:50]]
        wordy = sum(isinstance(cell, str) and len(cell.split()) > 3 for cell in cells)
        is_known_part = name in _PARTS_OF_A_QUESTION and any(cells)
        is_unused_text = wordy > len(cells) / 2 and not _NOT_FOR_THE_MODEL.search(name)
        if is_unused_text and _MAY_BE_A_SOLUTION.search(name):
            warn_once(
                f"The model will not see the column '{name}' of {source}. That is right if it "
                "solves the question. If it is part of the question, see docs/data.md."
            )
        elif is_known_part or is_unused_text:
            warn_once(
                f"The model will not see the column '{name}' of {source}. If it is part of the "
                "question, and gives no answer away, "
                f"add --prompt-template '{{{prompt}}} {{{name}}}'."
            )


def _require_no_verdicts(kept: Placed, has_reply: bool, source: str) -> None:
    """Refuse to take `label` for the answer where it may be a verdict.

    In preference data, `label` says whether the reply beside it is good.
    """
    has_reply |= bool(kept[0][1].keys() & {"completion", "response", "output"})
    if has_reply and all(
        as_text(r.get("label")) in ("true", "false", "True", "False") for _, r in kept
    ):
        raise CourseError(
            f"In {source}, the answer could be 'label' or the reply that it labels. Choose with "
            "--answer-column: 'label', or the column that holds the reply."
        )


def _require_all_pictures_or_none(kept: Placed, source: str) -> None:
    without = [place for place, record in kept if not record.get(IMAGE)]
    if 0 < len(without) < len(kept):
        raise CourseError(
            f"{source}, {without[0]}, has no picture, unlike other rows. Add one, or remove it."
        )


def _chat(
    record: dict[str, Any], prompt: str, template: str | None, joined: list[str], where: str
) -> list[Message]:
    text = record.get(prompt)
    if template and joined:
        parts = dict.fromkeys(joined) | record
        parts |= {name: part.strip() for name, part in parts.items() if isinstance(part, str)}
        for name in set(BEFORE_QUESTION) & set(joined):  # some files repeat it in the question
            if isinstance(text, str) and " ".join(str(parts[name]).split()) in " ".join(
                text.split()
            ):
                parts[name] = ""
        parts |= {name: lettered(parts[name]) for name in OPTION_LISTS if name in joined}
        if text:
            text = _BLANK_OPTION.sub("", _filled_in(template, parts, where))
    elif template:
        text = _filled_in(template, record, where)
    if isinstance(text, list) and len(text) == 1 and isinstance(text[0], list):
        (text,) = text  # a list of chats, as BFCL has
    if isinstance(text, list) and text and all(isinstance(part, str) for part in text):
        text = " ".join(part.strip() for part in text)
    chat = as_chat(text)
    if text and isinstance(text, list | dict) and not chat:
        raise CourseError(
            f"{where} has a prompt that is neither text nor one chat of text messages, each with "
            f"a role and its content: {text!r:.80}"
        )
    if not chat or [turn["role"] for turn in chat] == ["assistant"]:
        raise CourseError(f"{where} has no text for its prompt. Fill it in, or remove the row.")
    return chat


def make_rows(records: Records, options: ReadOptions, source: str) -> list[Row]:
    """Rows with a chat `prompt`, an `answer` if the data has one, and every other column."""
    kept = []
    is_tidied = options.is_users_file and not options.exact_text
    for place, record in records:
        record = with_picture_file(record, source, place)
        path = {IMAGE: record[IMAGE]} if record.get(IMAGE) else {}  # which must stay as it is
        kept.append((place, tidied(record) | path if is_tidied else record))
        require_within_limits(source, rows=len(kept))
    if not kept:
        raise CourseError(f"{source} is empty. It needs rows with a 'question' and an 'answer'.")
    _with_parts(kept, options)
    _require_all_pictures_or_none(kept, source)
    seen = list(dict.fromkeys(name for _, record in kept for name in record))
    first, asked = kept[0][1], column_name(options.answer_column or "")
    wants_reply = options.answer_column is None
    if len(as_chat(first.get(asked)) or ()) > 1:  # a whole chat, which ends in its answer
        options = replace(options, prompt_column=options.prompt_column or asked, answer_column="")
        wants_reply = True
    prompt_name, answer_name = choose_columns(seen, _numbering(kept, seen), options, source)
    others = [name for name in seen if name not in (prompt_name, answer_name)]

    template, joined = options.template, []
    if prompt_name and options.is_users_file and not isinstance(first.get(prompt_name), list):
        if not options.prompt_column:
            shape = joining_template(prompt_name, others, first.get(answer_name or ""))
            template, joined = shape or (None, [])
        unused = [name for name in others if name not in joined]
        if options.keep_names:  # the user's own code may be reading them
            unused = [name for name in unused if name in _PARTS_OF_A_QUESTION]
        _warn_of_unused_text(kept, unused, prompt_name, source)
    chats = [
        _chat(record, prompt_name or "", template, joined, f"{source}, {place},")
        for place, record in kept
    ]
    endings = [chat.pop() if chat[-1]["role"] == "assistant" else {} for chat in chats]
    ends_in_calls = any("tool_calls" in ending for ending in endings)
    replies = [None if ends_in_calls else ending.get("content") for ending in endings]
    if TOOLS in others:
        places = [f"{source}, {place}," for place, _ in kept]
        offer_tools(chats, [record.get(TOOLS) for _, record in kept], places)

    if answer_name == "label" and options.answer_column is None:
        _require_no_verdicts(kept, any(replies), source)
    rows: list[Row] = [{"prompt": chat} for chat in chats]
    if answer_name or (wants_reply and any(replies)):
        values = [record.get(answer_name) for _, record in kept] if answer_name else replies
        values = as_letters(values, kept, source) if joined else values
        for row, gold in zip(rows, gold_answers(values, kept, source), strict=True):
            row["answer"] = gold
    elif options.needs_answer and ends_in_calls:
        raise CourseError(
            f"The chats of {source} end in tool calls, which the usual check cannot judge. Add "
            "--task bfcl, whose check compares calls."
        )
    elif options.needs_answer and options.answer_column is None and others:
        raise CourseError(
            f"{source} has no 'answer' column; it has {listed(seen)}. Rename one, or choose "
            "it with --answer-column. For a task without answers, give --answer-column ''."
        )

    # Under these names a column would replace the chosen one, or be dropped by TRL.
    taken = ("prompt", "answer", "completion")
    extras = {name: f"original_{name}" if name in taken else name for name in others}
    if options.keep_names:
        chosen = filter(None, (prompt_name, answer_name))
        extras |= {name: name for name in chosen if name not in (*taken, *TRL_ARGUMENTS)}
        if "answer" in extras and not answer_name:
            extras["answer"] = "answer"
    for row, (_, record) in zip(rows, kept, strict=True):
        row |= {kept_as: record.get(name) for name, kept_as in extras.items()}
    if ends_in_calls:
        for row, ending in zip(rows, endings, strict=True):
            row["tool_calls"] = ending.get("tool_calls", [])
    return rows


def chat_prompt(question: str, system_prompt: str = "") -> list[dict[str, str]]:
    """Make a chat prompt from a question, with any system message before it."""
    system = [{"role": "system", "content": system_prompt}] if system_prompt else []
    return [*system, {"role": "user", "content": question}]


def question_key(row: Row) -> str:
    """The question and its picture, whatever its case, spacing, system prompt and examples."""
    prompt = row["prompt"]
    content = prompt if isinstance(prompt, str) else prompt[-1]["content"]
    question = content_text(content) or str(content)
    picture = [picture_digest(file)] if (file := picture_of(row)) else []
    return " ".join([*question.casefold().split(), *picture])
