"""The one answer checker, shared by the rewards and the evaluation.

It finds the span that states the answer (grammar.py if it is marked, and otherwise prose.py), reads
all of it as one value (grammar.py), and compares that with the gold. In doubt it gives no
credit: training amplifies a false one.
"""

import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from course_utils.errors import CourseError
from course_utils.rewards import grammar, prose
from course_utils.rewards.completions import Completion, completion_text, without_thinking
from course_utils.rewards.grammar import NotPlain, Span, Unreadable, marked_answer, marked_span
from course_utils.rewards.latex import is_formula, same_formula
from course_utils.rewards.numbers import NUMBER, Quantity, plain, quantity, with_plain_fractions

GoldAnswer = str | float | Sequence[str | float]  # of a list, any one counts

_LONGEST = 2000  # characters in a stated answer, unless the gold is longer still
_INLINE_MATHS = re.compile(r"\$\$?([^$\n]{1,500}+)\$\$?(?!\d)|\\[(\[]([^\n]{1,500}?)\\[)\]]")
_UNIT_ALONE = re.compile(
    r"\.?| ?°? ?[CF]?| ?[¢€£]| [^\W\d_]+(?:/\w+)?\.?| [ap]\.m\.?|[cmk]?[mgl][²³]?|[ap]m", re.I
)
_OPTION = re.compile(r"(?:(?:option|choice) )?\(?([a-j])(?:\)|[.:]| -|$)(?: (.*))?", re.IGNORECASE)
_ANOTHER_OPTION = re.compile(r"\b(?:or|not)\b|(?<!\w)\(?[A-J][.)](?: |$)|\band [A-J]\b")


class Verdict(NamedTuple):
    """What `check_answer` decided, and why."""

    correct: bool
    readable: bool  # False if no single answer was found, and then it is not correct
    span: str  # the part of the reply that was judged
    reason: str
    value: Hashable = None  # what the span was read as


_NO_GOLD = Verdict(False, False, "", "The gold answer cannot be read.")


class _Gold(NamedTuple):
    text: str
    words: str
    number: Quantity | None


def _words(text: str) -> str:
    text = unicodedata.normalize("NFC", grammar.without_delimiters(plain(text))).casefold()
    return re.sub(r" ?([^\w ]) ?", r"\1", text.strip(" .,;:!*\"'`“”()$"))


@lru_cache(maxsize=4096)
def _parse_gold(text: str) -> _Gold | None:
    if len(text) < 20 and text.isdecimal():  # the usual case, and worth a short cut
        return _Gold(text, text, Quantity(int(text)))
    marked = marked_answer(text)
    text = text.strip() if marked is None else marked
    bare = with_plain_fractions(plain(text.strip("$") if text.endswith("$") else text)).strip()
    number, words = NUMBER.match(bare), _words(text)
    if number and _UNIT_ALONE.fullmatch(bare, number.end()):
        value = quantity(number)
        return None if value is None else _Gold(bare, words, value)
    return _Gold(text, words, None) if words.strip("?-–—#_") else None


def read_gold(answer: Any) -> _Gold | None:
    """Parse a gold answer or, of a list, the first that can be read.

    Return None for a gold that nothing could match, such as a blank or 1/0.
    """
    if isinstance(answer, str):
        return _parse_gold(answer)
    if isinstance(answer, list | tuple):
        return next(filter(None, map(read_gold, answer)), None)
    is_number = isinstance(answer, Real | Decimal)
    return (
        _parse_gold(str(answer)) if is_number and answer == answer and abs(answer) < 1e200 else None
    )


def _formula_in(span: Span) -> str:
    """Return the part of a span to read as a formula.

    That is all of a marked span. Of a sentence, it is the last piece of LaTeX, if it asserts that.
    """
    text = span.text
    if span.kind != "marked" and (pieces := list(_INLINE_MATHS.finditer(text))):
        last = pieces[-1]
        before, after = text[: last.start()], text[last.end() :]
        grammar.require_asserted(before.rpartition("\n")[2], after.partition("\n")[0])
        if not re.search(r"\d", after) and not re.search(r"[$)\d],? (?:and |to )?$", before):
            return last[1] or last[2]
    return grammar.without_explanation(text)[0] if span.kind == "announced" else text


def _judge_number(span: Span, gold: _Gold) -> tuple[bool, Hashable]:
    assert gold.number
    if span.kind == "marked" and len(span.text) < 20 and span.text.isdecimal():
        value = int(span.text)
        return Quantity(value).matches(gold.number), value
    try:
        given = grammar.stated_number(span)
    except NotPlain:
        if gold.number.units and _words(span.text) == gold.words:  # such as "300 K"
            return True, gold.number.value
        formula = grammar.result_of(_formula_in(span))
        if not is_formula(formula):
            raise
        is_same = same_formula(formula, str(gold.number.value))
        return is_same, gold.number.value if is_same else _words(formula)
    return given.matches(gold.number), given.value


def _judge_text(span: Span, gold: _Gold) -> tuple[bool, Hashable]:
    """Judge a span against a gold that is words, a multiple-choice option, or a formula."""
    stated = plain(span.text).strip()
    readings = [stated]
    if span.kind == "announced":
        statement, explanation = grammar.without_explanation(stated)
        grammar.require_asserted(f"{span.before} is ", explanation)
        readings += [statement.strip(' ,"'), f"{stated}{span.after}"]
    if _words(stated) != gold.words and (option := _OPTION.fullmatch(readings[:2][-1].rstrip("."))):
        if _ANOTHER_OPTION.search(option[2] or ""):
            raise Unreadable("it names more than one option")
        if len(gold.words) == 1 and gold.words.isalpha():
            return option[1].casefold() == gold.words, option[1].casefold()
        readings.append(option[2] or "")
    if gold.words in map(_words, readings):
        return True, gold.words
    if is_formula(gold.text) or (span.kind == "marked" and is_formula(stated)):
        formula = _formula_in(span)
        if "=" not in gold.text and len(re.findall(r",| and ", gold.text)) == 0:
            formula = grammar.result_of(formula)
        if _words(formula) == gold.words or same_formula(formula, gold.text):
            return True, gold.words
        if is_formula(formula):
            return False, _words(formula)
    if span.kind == "last" and len(stated.split()) > len(gold.text.split()) + 2:
        raise Unreadable("it does not mark or announce an answer")
    return False, _words(readings[:2][-1])


def _in_doubt(text: str, doubt: Unreadable) -> Verdict:
    return Verdict(False, False, text, f"It cannot be read as one answer: {doubt}.")


def _judge_span(span: Span, gold: _Gold) -> Verdict:
    try:
        if not span.text:
            raise Unreadable("it is empty")
        if len(span.text) > _LONGEST + 2 * len(gold.text):
            raise Unreadable("it is too long")
        if span.kind != "marked":
            grammar.require_no_second_thought(span)
        elif span.before or span.after:
            grammar.require_box_asserted(span)
        is_right, value = (_judge_number if gold.number else _judge_text)(span, gold)
    except Unreadable as doubt:
        return _in_doubt(span.text, doubt)
    reason = f"It reads as {value}, which {'matches' if is_right else 'does not match'} the gold."
    return Verdict(is_right, True, span.text, reason, value)


def _judge_prose(text: str, gold: _Gold, question: Completion) -> Verdict:
    try:
        if gold.number:
            return _judge_span(prose.number_span(text, completion_text(question)), gold)
        whole = prose.whole_span(text)
        verdict = _judge_span(whole, gold)
        if verdict.correct or whole.kind == "announced" or is_formula(gold.text):
            return verdict
        phrase = prose.phrase_span(text, is_yes_or_no=gold.words in ("yes", "no", "true", "false"))
        return _judge_span(phrase, gold) if phrase else verdict
    except Unreadable as doubt:
        return _in_doubt(text.strip().rpartition("\n")[2], doubt)


def _judge(text: str, gold: _Gold, strict: bool, answer_tag: str, question: Completion) -> Verdict:
    if span := marked_span(text, answer_tag):
        return _judge_span(span, gold)
    if strict:
        return Verdict(False, False, "", "No answer is marked.")
    return _judge_prose(text, gold, question)


def check_answer(
    completion: Completion,
    answer: GoldAnswer,
    *,
    strict: bool = False,
    answer_tag: str = "answer",
    question: Completion = "",
) -> Verdict:
    """Judge as `is_correct` does, and return the span and the reason along with the verdict."""
    text = without_thinking(completion_text(completion))
    best = _NO_GOLD
    for each in answer if isinstance(answer, (list, tuple)) else (answer,):
        if gold := read_gold(each):
            verdict = _judge(text, gold, strict, answer_tag, question)
            if verdict.correct:
                return verdict
            best = best if best.readable else verdict
    return best


def is_correct(
    completion: Completion,
    answer: GoldAnswer,
    *,
    strict: bool = False,
    answer_tag: str = "answer",
    question: Completion = "",
) -> bool:
    """Whether a completion gives the gold `answer`, or any one of a list of them.

    The last `<answer>` tag, `\\boxed{}` or `####` line counts. Without one, strict checking says
    no, and lenient checking takes what follows "the answer is", or else what the reply concludes.
    Give the `question`, as text or a chat, so that its numbers are not taken for the answer.
    Numbers are compared exactly, formulas by math-verify, and words without regard to case.
    Anything inside `<think>` tags is ignored. Nothing is right against an unreadable gold.
    """
    return check_answer(
        completion, answer, strict=strict, answer_tag=answer_tag, question=question
    ).correct


def require_golds(rows: Sequence[Mapping[str, Any]], source: str) -> None:
    """Refuse rows whose gold answer nothing can match."""
    golds = enumerate((row.get("answer") for row in rows), start=1)
    bad = [f"row {number} ({gold!r:.30})" for number, gold in golds if read_gold(gold) is None]
    if bad and len(bad) == len(rows):
        raise CourseError(
            f"{source} has no 'answer' column that can be checked. Add one, or train with "
            "a --reward or --reward-model that needs none."
        )
    if bad:
        raise CourseError(
            f"In {source}, {len(bad)} gold answer(s) cannot be read, so a right reply would count "
            f"as wrong: {', '.join(bad[:5])}. Correct or remove those rows."
        )
