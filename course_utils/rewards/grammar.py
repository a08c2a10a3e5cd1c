"""The checker's two steps: finding the span that is marked as the answer, and reading its value.

A whole span is read as one value, and nothing may be left over that could change it. Any noun may
be a unit, so the words that could change it are listed, by what they do. Symbols work the other way
round: all but a few harmless ones could. Whatever is in doubt raises `Unreadable`, with the reason.
"""

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from course_utils.rewards.numbers import (
    NUMBER,
    Quantity,
    in_digits,
    plain,
    quantity,
    with_plain_fractions,
)

_NEARBY = 200  # this many characters on each side of a marker can change what it means

_BOX_PARTS = re.compile(r"\\(?:boxed|fbox)\s?\{|\\.|[{}]")
_HASH_LINE = re.compile(r"\s*([^\n]*)")
_NUMBERED_TITLE = re.compile(r"[*_]*\d+[.):][*_ ]+[^\W\d]")
_STARTS_VALUE = re.compile(r"[*_`]*[-−+$€£¥₹(\[\\.\d]")
_JOINS_ANSWERS = re.compile(r"[,/;&]|[,;]?\(?(?:and|or|to)(?:maybe|perhaps|possibly|rather)?")
_AROUND_BOX = re.compile(r"\\(?:boxed|fbox|text|q?quad)|\\[()\[\], ]|\b[a-z](?:_\d)? ?=|[\s${}*]")


class Span(NamedTuple):
    text: str
    kind: Literal["marked", "announced", "last"]
    before: str = ""  # the rest of its sentence
    after: str = ""  # the same, and what follows that


class _Marker(NamedTuple):
    start: int  # of what it holds
    end: int
    is_box: bool = False


@lru_cache(maxsize=16)
def _tag_pattern(name: str) -> re.Pattern[str]:
    return re.compile(f"<(/?){re.escape(name)}>", re.IGNORECASE)


def _tags(text: str, name: str) -> list[_Marker]:
    if "</" not in text:
        return []
    opened, tags = None, []
    for tag in _tag_pattern(name).finditer(text):
        if tag[1] and opened is not None:
            tags.append(_Marker(opened, tag.start()))
        opened = None if tag[1] else tag.end()
    return tags


def _boxes(text: str) -> list[_Marker]:
    """Each closed box, in the order in which they close. One pass, however the brackets nest."""
    if "box" not in text:
        return []
    boxes: list[_Marker] = []
    open_braces: list[int | None] = []
    for part in _BOX_PARTS.finditer(text):
        if part[0] == "{":
            open_braces.append(None)
        elif len(part[0]) > 2:
            open_braces.append(part.end())
        elif part[0] == "}" and open_braces and (start := open_braces.pop()) is not None:
            boxes.append(_Marker(start, part.start(), True))
    return boxes


def _hash_line(text: str) -> _Marker | None:
    """The last line in GSM8K's style, "#### 14". Markdown's headings start in the same way."""
    place = len(text)
    for _ in range(20):
        if (place := text.rfind("####", 0, place)) < 0:
            break
        line = _HASH_LINE.match(text, place + 4)
        assert line
        is_last = not text[line.end() :].strip()
        if not _NUMBERED_TITLE.match(line[1]) and (is_last or _STARTS_VALUE.match(line[1])):
            return _Marker(*line.span(1))
    return None


def _with_neighbours(text: str, markers: list[_Marker], answer_tag: str) -> list[_Marker]:
    """The last marker, and any before it that are joined to it, as in "[3] and [-4]"."""
    joined = markers[-1:]
    for earlier in markers[-2:-20:-1]:
        between = _tag_pattern(answer_tag).sub("", text[earlier.end : joined[0].start])
        if not _JOINS_ANSWERS.fullmatch(_AROUND_BOX.sub("", between).casefold()):
            break
        joined.insert(0, earlier)
    return joined


def marked_span(text: str, answer_tag: str = "answer") -> Span | None:
    """What the last answer tag, box or #### line holds."""
    boxes, tags = _boxes(text), _tags(text, answer_tag)
    line = _hash_line(text) if "####" in text else None
    markers = tags if tags and (not boxes or tags[-1].end >= boxes[-1].end) else boxes
    if line and (not markers or markers[-1].end <= line.start):
        markers = [line]
    if not markers:
        return None
    start, end, is_box = markers[-1]
    if not is_box:
        if inner := [box for box in boxes if start < box.start and box.end < end]:
            # A box in a tag: the rest of the tag is its sentence. Two would be a hedge.
            if len(_with_neighbours(text, inner, answer_tag)) == len(inner):
                return marked_span(text[start:end], answer_tag="") or Span("", "marked")
        elif line and start < line.start < end:
            start = line.start
    joined = _with_neighbours(text, markers, answer_tag) if len(markers) > 1 else markers
    if len(joined) > 1:
        parts = list(dict.fromkeys(text[each.start : each.end].strip() for each in joined))
        is_choice = re.search(r"\b(?:or|to)\b|/", text[joined[-2].end : start].replace("</", ""))
        if len(parts) > 1:
            return Span((" or " if is_choice else ", ").join(parts), "marked")
    if not is_box:
        return Span(text[start:end].strip(), "marked")
    before = text[max(start - _NEARBY, 0) : start].rpartition("\\")[0].rpartition("\n")[2]
    return Span(text[start:end].strip(), "marked", before, text[end + 1 : end + _NEARBY])


def marked_answer(text: str, answer_tag: str = "answer") -> str | None:
    span = marked_span(text, answer_tag)
    return None if span is None else span.text


class Unreadable(Exception):
    pass


class NotPlain(Unreadable):
    """Raised when the number is part of a formula, which may still have a value."""


def any_of(words: str) -> str:
    """A pattern for any of these words. An underscore stands for a space."""
    return rf"\b(?:{'|'.join(words.split())})\b".replace("_", " ")


def pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_DENIES = any_of(r"not no never neither nor cannot \w+n'?t(?<=n't) isnt wrong incorrect false")
_BOUNDS = any_of(
    "than least most under over above below between beyond within up_to upwards? almost nearly"
    r" near close exceed\w* max(?:imum)? min(?:imum)? except besides? anything_but short far"
    " different unlike instead greater smaller larger higher lower less fewer"
)
_OPERATES = any_of(
    "half twice double triple thrice square[ds]? cube[ds]? root sqrt power log ln exp sin cos tan"
    " factorial reciprocal inverse opposite multiple factor negative minus plus times divided"
    " multiplied divide multiply mod(?:ulo)? remainder point pi"
)
_COUNTS = any_of(
    r"zero one two three four five six seven eight nine ten eleven twelve \w+teen twenty thirty"
    " forty fifty sixty seventy eighty ninety hundred thousand dozen"
)
_RESCALES = any_of(
    r"hal(?:f|ves) thirds quarters(?=_of) \w*(?:four|fif|six|seven|eigh|nin|ten)ths hundredths?"
    r" thousandths? \w+illion(?:th)?s? bn mn mil grand lakhs? crores? gross score squared cubed"
    " factorial pi plus minus point repeating recurring doubled tripled halved ish odd(?!_\\w)"
    " negative below_zero and_change and_counting"
)
_HEDGES = any_of("or either maybe perhaps possibly alternatively could_also also_be")
_FILLS = any_of(
    "a an the of to as at by from for be is much many equals? about around approx(?:imately)?"
    " roughly exactly just only simply indeed actually clearly definitely probably likely still"
    " therefore thus so then also total sum final answer result option usd eur gbp rs positive"
)
_IS = any_of("is are was were equals")

_RELATIVE_CLAUSE = pattern(rf"{any_of('who that which whose number_of amount_of')}.*{_IS}")
_CLAUSE_START = pattern(rf".*(?:[,;] |{any_of('so then therefore thus hence but and')}(?! ?$))")
_DENIAL = pattern(_DENIES)
_CHANGES_NEXT = pattern(rf"(?:{_BOUNDS}|{_OPERATES}|{_COUNTS}|{_HEDGES})(?: {_FILLS})*[ (]*$")
_SYMBOL_BEFORE = pattern(
    r"(?:[-+*/^_√π±∓×÷·|%&]|(?<![=-])>|[<≤≥≠]|[<>!]=|=/=|~~|\d[.,:]|[a-z][(\[]?|\\[a-z]+ ?)"
    r"(?<![a-z])[ ({]*$|\\(?!approx|boxed|displaystyle)[a-z]+[ ({]*$|[a-z][({]$"
)
_PREDICATE = pattern(rf".*(?:{_IS}|[=:≈→]|^\(?[a-j][.)] )")
_FILLER = pattern(rf"{_FILLS}|\\approx|[\W_]")

_UNIT = r"(?: ?(?:[^\W\d_]|[°/])+\.?){0,3}?"
_CHANGES_LAST = pattern(
    rf"^[ -]?(?:{_RESCALES}|{_COUNTS})"
    rf"|^{_UNIT},? \(?(?:and|&) (?:{_COUNTS}|a (?:half|third|quarter|bit)|more|up|over|above)\b"
    rf"|^{_UNIT},? \(?(?:at (?:the )?(?:very )?(?:least|most)|max(?:imum)?|minimum|tops)\b"
    rf"|^{_UNIT} below (?:zero|freezing)"
    rf"|^{_UNIT} (?:plus|minus|divided|multiplied|to the power|times {_COUNTS}|to {_COUNTS})"
)
_SYMBOL_AFTER = re.compile(
    r"[ )}]*(?:[+*^√π±×÷·|<>≤≥≠⁰¹²³⁴⁵⁶⁷⁸⁹]|~~|!=|\.\.\.|…|\.?\\[a-zA-Z]|[-/] ?[a-z]\b|/ ?[\d(\\])"
    r"|a\b| ?[bijknxyzKMB]\b(?![/&]|-[a-z]{2})"
)
_MONEY_SCALE = pattern(r" ?[mt]\b")
_DENIED_AFTER = pattern(rf" ?\?|^{_UNIT} (?:is|was|would be) ?(?:n't|{_DENIES}|too\b)")
OFFERS_ANOTHER = pattern(
    rf"{_HEDGES}[^\d.]{{0,25}}?(?:\d|{_COUNTS}|{_BOUNDS}|\b(?:more|so|not)\b)"
    rf"|{any_of('could might may')} (?:also )?be\b"
)
_SECOND_THOUGHT = pattern(rf"[.!\s]*\(?(?:{_HEDGES}|it (?:could|might|may) (?:also )?be\b)")
RETRACTS = pattern(
    r"\b(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct)|a mistake)"
    r"|\bI (?:made an? (?:mistake|error)|was wrong)|\bmy mistake|\bscratch that|\bcorrection:"
    r"|\b(?:wait|actually)\W+(?:no[,.]|no$|it(?:'s| is| should be) \W?\d)|\bno\W+wait\b"
)
GIVES_UP = pattern(
    r"\b(?:can't|cannot|(?:unable|impossible|not possible) to) (?:be )?"
    r"(?:determine|tell|say|know|answer|solve)|\bnot enough information|\bI (?:don't|do not) know"
)
# "They need at least 5 buses" says what the least number is. "It is at least 5" does not.
_EXTREME = pattern(
    r"(\b(?:needs?|requires?|must)(?: [a-z]+){0,2}) at least(?= $)"
    r"|(\bcan(?: (?!be\b)[a-z]+){1,2}) (?:at most|up to)(?= $)"
    r"|(\ba) (?:maximum|minimum) of(?= $)"
)

# What follows one of these explains the answer, and is not part of it.
_EXPLAINS = pattern(
    any_of("because since as which not rather_than instead_of when if given")
    + r"| [-—] (?=[a-z]{2})|—|, ?[\"']\w+[\"'] ?:|, (?:so|from|with|after|the|that|i\.e)\b"
    r"| \((?![-$\d., ]+\))(?=[^()]*\)[^\d=]*$)"
)
_DESCRIBES = pattern(
    any_of(r"for from per each every out_of after with on at during across among in(?!_\d+$)")
)
EQUALS = re.compile(r"(?<![<>!=/])(?:=>|==|=|≈|\\approx|->|→)(?!/)")
_UNKNOWN = pattern(r"(?<![a-z\\'])[a-z] ?[-+*/^²³]|[-+*/^] ?[a-z]\b|\d[a-z]\b(?! ?[\d$(])")
_METRIC = pattern(r"(?<=\d) ?[mgsh]\b|(?<=[a-z])/[hs]\b")
_ASSIGNMENT = pattern(r"(?<![\w)] )(?<!\w)[a-z] ?=|(?:and|or) [a-z] ?=")
_JOINS_NUMBERS = pattern(
    rf"{_UNIT}[ ,;&)]*(?:(?:{any_of('and to through by out_of r')}|{_OPERATES})[ (]*)*"
)
_ONLY_SPACE_OR_UNIT = pattern(r" ?(?:hours?|hrs?|h|minutes?|min|f(?:ee|oo)?t|lbs?|pounds?|kg)? ?")
_IN_OTHER_UNITS = pattern(r" [a-z]+(,? \(or|, or) (?:about |roughly |approximately )?")
_DELIMITERS = re.compile(r"\\[()\[\]]|\$(?! ?-?[\d.])|\$(?=[^$\n]*\$(?!\d))")


def without_delimiters(text: str) -> str:
    """Remove the brackets and dollar signs that set off LaTeX. A price keeps its dollar."""
    return " ".join(_DELIMITERS.sub("", text).split())


def require_asserted(before: str, after: str) -> None:
    """Refuse a value if the words around it deny it, bound it, change it or offer another."""
    before = _EXTREME.sub(r"\1\2\3", before)
    clause = _CLAUSE_START.sub("", _RELATIVE_CLAUSE.sub(" is", before))
    if found := _DENIAL.search(clause) or _DENIED_AFTER.match(after):
        raise Unreadable(f"{found[0].strip()!r} denies it or puts it in doubt")
    if found := _CHANGES_NEXT.search(before[-60:]) or _CHANGES_LAST.match(after):
        raise Unreadable(f"{found[0].strip(' (,')!r} changes its value")
    if found := OFFERS_ANOTHER.search(after):
        raise Unreadable(f"{found[0].strip()!r} offers a second answer")


def require_alone(before: str, after: str) -> None:
    if found := _SYMBOL_BEFORE.search(before[-30:]) or _SYMBOL_AFTER.match(after):
        raise NotPlain(f"{found[0].strip()!r} makes it part of a formula")


_WORTH_A_LOOK = pattern(rf"{_DENIES}|{_BOUNDS}|{_OPERATES}|{_COUNTS}|{_HEDGES}|^(?:up|but|also)$")


@lru_cache(maxsize=4096)
def _is_ordinary(word: str) -> bool:
    return word.rstrip(",:").isalpha() and not _WORTH_A_LOOK.search(word)


def require_box_asserted(span: Span) -> None:
    """Refuse a box if its sentence takes it back, denies it, changes it or offers another."""
    before, after = span.before.rstrip("$ "), span.after.lstrip("$ ")
    if after in ("", ".") and all(map(_is_ordinary, before.split())):
        return  # the usual case, and worth a short cut
    before, after = (without_delimiters(plain(part)) for part in (span.before, span.after))
    if RETRACTS.search(after):
        raise Unreadable("the reply takes it back")
    require_asserted(f"{before} ", " " + re.split(r"[.!](?: |$)", after)[0])
    if not re.fullmatch(r"[-*>]?", before):  # a bullet
        require_alone(f"{before} ", "" if after.startswith("\\end") else f" {after}")


def require_no_second_thought(span: Span) -> None:
    if _SECOND_THOUGHT.match(span.after) or re.search(r"\bor\b", span.before, re.IGNORECASE):
        raise Unreadable("it is offered as one answer of two")


def without_explanation(text: str, start: int = 1) -> tuple[str, str]:
    """Split a text such as "14, since 2 x 7 = 14" into its statement and its explanation."""
    cut = _EXPLAINS.search(text, start)
    if not cut and not EQUALS.search(text):
        cut = _DESCRIBES.search(text, start) if NUMBER.search(text) else None
    return (text[: cut.start()], text[cut.start() :]) if cut else (text, "")


def result_of(text: str) -> str:
    """What follows any working, such as "6 + 8 =". In "x + 3 = 14", 14 is no result."""
    *working, result = EQUALS.split(text)
    if len(_ASSIGNMENT.findall(text)) > 1 or (working and re.search(r"(?:\d,?|=.*) or\b", text)):
        raise Unreadable("it gives several values")
    if working and _UNKNOWN.search(_METRIC.sub("", _CLAUSE_START.sub("", working[-1]))):
        raise Unreadable("it is an equation, and not its solution")
    return result


def without_restatement(text: str) -> str:
    """Text without a second form of its value: "3/4, or 0.75", or "90 minutes (or 1.5 hours)"."""
    numbers = list(NUMBER.finditer(text))
    for number, other in pairwise(numbers):
        joint = _IN_OTHER_UNITS.fullmatch(text, number.end(), other.start())
        units = [each.units[:1] for each in map(quantity, (number, other)) if each and each.units]
        if joint and len(set(units)) == 2:
            return text[: joint.start(1)]
    if len(numbers) == 2 and re.fullmatch(
        r",? (?:\(?or |\()", text[numbers[0].end() : numbers[1].start()]
    ):
        first, second = map(quantity, numbers)
        shares = [q.value if q.is_percent else q.value * 100 for q in (first, second) if q]
        if len(shares) == 2 and shares[0] == shares[1]:
            return text[: numbers[0].end()] + text[numbers[1].end() :].removeprefix(")")
    return text


def stated_number(span: Span) -> Quantity:
    """The one number that a span states."""
    text = span.text if span.kind != "marked" else plain(in_digits(span.text))
    text = without_restatement(without_delimiters(with_plain_fractions(text)))
    explanation = ""
    if span.kind == "announced" and (first := NUMBER.search(text)):
        text, explanation = without_explanation(text, first.end())
    result = result_of(text)
    if not NUMBER.search(result):
        raise NotPlain("it ends in no number")
    *others, number = NUMBER.finditer(result)
    start = others[-1].end() if others else 0
    before, after = result[start : number.start()], result[number.end() :]
    context = text[: len(text) - len(result)] + result[: number.start()]

    require_asserted(f"{span.before} is {context}" if span.before else context, after + explanation)
    require_alone(result[: number.start()], after)
    if number["sign"] and re.search(r"(?:\b[a-z]|[π²³}]) $", before):
        raise NotPlain("it is part of a formula")
    if number["currency"] and _MONEY_SCALE.match(after):
        raise Unreadable("the letter after it may be a scale")
    if span.kind == "marked" and after.startswith("!"):
        raise NotPlain("'!' may be a factorial")
    if others and (span.kind != "last" or is_one_phrase(before)):
        raise NotPlain("it gives several numbers")
    if span.kind != "last":
        words = _leftover_words(before)
        if len(words) == 1:
            raise Unreadable(f"{words[0]!r} may change its value")
    if (value := quantity(number)) is None:
        raise Unreadable("its number has no value")
    return value


def is_one_phrase(between: str) -> bool:
    """Whether two numbers with this between them are a list, a range or a sum."""
    if re.search(r"\bor\b", between, re.IGNORECASE) or _ONLY_SPACE_OR_UNIT.fullmatch(between):
        return True
    has_joint = re.search(rf"(?:[,;&]|{any_of('and to through by out_of r')}) ?$", between)
    return bool(has_joint and _JOINS_NUMBERS.fullmatch(between) and len(between.split()) < 3)


def is_clause(before: str) -> bool:
    """Whether the words before a number make a sentence, and do not merely qualify it."""
    words = before.split()
    if not all(word.strip(",").isalpha() or "'" in word for word in words):
        return False
    return len([word for word in _FILLER.sub(" ", before).split() if _is_ordinary(word)]) > 1


def _leftover_words(before: str) -> list[str]:
    """Return the words before a number that are neither filler nor a sentence's opening.

    Two or more make a sentence, as in "She has 14". One acts on the number, as in "ln 2".
    """
    words = _PREDICATE.sub("", before).split()
    is_sentence = len(words) > 1 and not _FILLER.fullmatch(words[0]) and words[0][0].isalpha()
    return [] if is_sentence and words[0].istitle() else _FILLER.sub(" ", " ".join(words)).split()
