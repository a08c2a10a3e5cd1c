"""The answer column, read as a whole: a cell's neighbours say how it is meant."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_uppercase
from typing import Any

from course_utils._console import warn_once
from course_utils.errors import CourseError
from course_utils.reading.names import answer_name_among
from course_utils.reading.records import ReadOptions, Records, as_text
from course_utils.reading.shapes import OPTION_LISTS, as_chat, option_texts

Placed = Sequence[tuple[str, dict[str, Any]]]

_AMOUNT = re.compile(
    r"(?P<lead>[-−+]?[$€£]? ?)(?P<digits>\d[\d.,\s]*(?<=\d))(?P<unit>[^\d,;]{0,20})"
)
_READINGS = {
    "either": re.compile(r"[1-9]\d{0,2}[.,]\d{3}"),
    "comma": re.compile(r"\d+,\d+|\d{1,3}(?:[.\s]\d{3})+,\d+"),
    "point": re.compile(r"\d+\.\d+|\d{1,3}(?:,\d{3})+(?:\.\d+)?"),
    "list": re.compile(r"\d+(?:,\d+){2,}"),
}
_ERROR_CELL = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC|ERROR)!)|#{5,}")
_ACCOUNTANTS_NEGATIVE = re.compile(r"[$€£]?(?:\([$€£]?\d+(?:,\d{3})*(?:\.\d+)?\)|\d[\d.,]*-)")
_MISSING = ("null", "nan", "<na>", "\\n")
_INSIDE = ("ground_truth", "text", "value", "answer")  # as in verl's files, SQuAD and TriviaQA


def with_decimal_points(
    records: Iterable[tuple[str, dict[str, Any]]],
    options: ReadOptions,
    source: str,
    *,
    is_european: bool,
    prefers_decimals: bool = False,
) -> Records:
    """Turn the answers' decimal commas into points, by one reading of commas for them all.

    Semicolons between cells suggest decimal ones.
    """
    kept = list(records)
    name = answer_name_among(kept[0][1], options) if kept else None
    found: dict[str, list[Any]] = {reading: [] for reading in _READINGS}
    if name:
        for place, row in kept:
            cell = row[name]
            if not cell.isdecimal() and (amount := _AMOUNT.fullmatch(cell)):
                for reading, form in _READINGS.items():
                    if form.fullmatch(amount["digits"]):
                        found[reading].append((place, row, amount))
                        break
    # 2,3 may be a list. 0,5 and 2,50 € and 1.234,5 are not.
    is_sure = any(
        amount["unit"] or amount["lead"] or re.search(r"^0,|[.\s]|0$", amount["digits"])
        for *_, amount in found["comma"]
    )
    is_likely = (is_european or prefers_decimals) and not found["list"]
    is_decimal = bool(found["comma"]) and (is_sure or is_likely)
    doubtful = found["either"] + found["point"] if is_decimal else []
    if is_european and not (is_decimal or found["point"]):
        doubtful = [each for each in found["either"] if "," in each[2][0]]
    if doubtful:
        place, _, amount = doubtful[0]
        raise CourseError(
            f"{source}, {place}: this file seems to have decimal commas, so {amount[0]} could be "
            "read in two ways. Write every answer with a decimal point, and no other separator."
        )
    if is_decimal:
        for _, row, amount in found["comma"]:
            digits = re.sub(r"[.\s]", "", amount["digits"]).replace(",", ".")
            row[name] = amount["lead"] + digits + amount["unit"]
    if found["comma"] and not (is_decimal or found["list"]):
        place, _, amount = found["comma"][0]
        raise CourseError(
            f"{source}, {place}: {amount[0]} could be a decimal or a list. Write a decimal with a "
            "point, and a list with a space after each comma."
        )
    return iter(kept)


def require_unsplit_thousands(records: Placed, options: ReadOptions, source: str) -> None:
    """Refuse answers that seem to have been split at a thousands comma.

    Without quotes, the 500 of 1,500 lands in the next column, if that is free.
    """
    names = list(records[0][1]) if records else []
    name = answer_name_among(names, options)
    if name is None or name == names[-1]:
        return
    following = names[names.index(name) + 1]
    suspects = [
        (place, f"{row[name]},{row[following]}")
        for place, row in records
        if re.fullmatch(r"-?\$?\d{1,3},\d{3}(?:\.\d+)?", f"{row[name]},{row[following]}")
    ]
    if not suspects:
        return
    numbers = sum(row[following][:1].isdigit() for _, row in records)
    has_words = any(row[following][:1].isalpha() for _, row in records)
    if numbers == len(suspects) and (has_words or re.match("note|comment", following)):
        raise CourseError(
            f"{source}, {suspects[0][0]}: the answer {suspects[0][1]} seems to have been split at "
            "its comma. Put quotes around it, or remove the comma."
        )


def _gold(value: Any) -> str | list[str] | None:
    if isinstance(value, dict):
        return next((_gold(value[key]) for key in _INSIDE if key in value), None)
    if not isinstance(value, list | tuple):
        return as_text(value)
    if chat := as_chat(list(value)):
        return chat[-1]["content"].strip()
    listed: Any = [_gold(each) for each in value]
    if not all(isinstance(each, str) for each in listed):
        return None
    listed = list(dict.fromkeys(filter(None, listed)))
    return listed[0] if len(listed) == 1 else listed


def as_letters(values: list[Any], records: Placed, source: str) -> list[Any]:
    """Turn answers that count the options into letters, since the model sees lettered options."""
    lists = [
        next(filter(None, (option_texts(record.get(name)) for name in OPTION_LISTS)), ())
        for _, record in records
    ]
    pairs = list(zip(values, lists, strict=True))
    if not all(type(value) is int and 0 <= value <= len(texts) > 0 for value, texts in pairs):
        return values
    if all(str(value) in map(str, texts) for value, texts in pairs):
        return values
    from_one = any(value == len(texts) for value, texts in pairs)
    if from_one == (0 in values):
        raise CourseError(f"In {source}, do the answers count from 0 or 1? Give them as letters.")
    first = 1 if from_one else 0
    return [ascii_uppercase[value - first] for value in values]


def _require_plain_negatives(golds: list[Any], records: Placed, source: str) -> None:
    for (place, _), gold in zip(records, golds, strict=True):
        if isinstance(gold, str) and _ACCOUNTANTS_NEGATIVE.fullmatch(gold):
            raise CourseError(
                f"{source}, {place}: the answer {gold} may or may not be a negative number. Write "
                "it as a plain number, with a minus sign in front if it is negative."
            )


def gold_answers(values: list[Any], records: Placed, source: str) -> list[Any]:
    """Return each row's gold as text or, if any row accepts several answers, as a list."""
    golds = [_gold(value) for value in values]
    has_numbers = any(isinstance(gold, str) and gold[:1].isdigit() for gold in golds)
    for (place, _), gold, value in zip(records, golds, values, strict=True):
        if not gold and isinstance(value, dict) and value:
            raise CourseError(
                f"{source}, {place}: the answer has the parts {', '.join(map(str, value))}. "
                "Choose one with --answer-column COLUMN.PART."
            )
        if not gold:
            raise CourseError(
                f"{source}, {place}, has no text for its answer. Fill it in, or remove the row."
            )
        if isinstance(gold, str) and (
            _ERROR_CELL.fullmatch(gold) or (has_numbers and gold.lower() in _MISSING)
        ):
            raise CourseError(
                f"{source}, {place}: {gold} marks an error or a missing value, and is no answer. "
                "Correct it, or remove the row."
            )
    if has_numbers:
        _require_plain_negatives(golds, records, source)
    if not any(isinstance(gold, list) for gold in golds):
        return golds
    warn_once(
        f"{source} lists several answers in a row, and any one of them counts. If a reply must "
        "give them all, write them as one text, such as '2, 3'."
    )
    return [gold if isinstance(gold, list) else [gold] for gold in golds]
