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
    """One reading of commas for all the answers. Semicolons between cells suggest decimal ones."""
    kept = list(records)
    name = answer_name_among(kept[0][1], options) if kept else None
    found: dict[str, list[Any]] = {reading: [] for reading in _READINGS}
    for place, row in kept if name else ():
        if not (cell := row[name or ""]).isdecimal() and (amount := _AMOUNT.fullmatch(cell)):
            fits = (kind for kind, form in _READINGS.items() if form.fullmatch(amount["digits"]))
            found.get(next(fits, ""), []).append((place, row, amount))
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
    for place, _, amount in doubtful[:1]:
        raise CourseError(
            f"{source}, {place}: this file seems to have decimal commas, so {amount[0]} could be "
            "read in two ways. Write every answer with a decimal point, and no other separator."
        )
    for _, row, amount in found["comma"] if is_decimal else ():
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
    """Without quotes, the 500 of 1,500 lands in the next column, if that is free."""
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
    numbers = sum(row[following][:1].isdigit() for _, row in records) if suspects else 0
    has_words = suspects and any(row[following][:1].isalpha() for _, row in records)
    if suspects and numbers == len(suspects) and (has_words or re.match("note|comment", following)):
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
    """Where the options are lettered for the model, an answer that counts them is a letter too."""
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
    return [ascii_uppercase[value - from_one] for value in values]


def _require_plain_negatives(golds: list[Any], records: Placed, source: str) -> None:
    for (place, _), gold in zip(records, golds, strict=True):
        if isinstance(gold, str) and _ACCOUNTANTS_NEGATIVE.fullmatch(gold):
            raise CourseError(
                f"{source}, {place}: the answer {gold} may or may not be a negative number. Write "
                "it as a plain number, with a minus sign in front if it is negative."
            )


def gold_answers(values: list[Any], records: Placed, source: str) -> list[Any]:
    """Text for each row, or for each row a list if any of them accepts several answers."""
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
