"""Finding the answer of a reply that marks none, from the way in which it is written.

Checks and notes after the answer are set aside. An announcement counts first, and otherwise the
last sentence with a number. If that has several, the evidence is bold type, the numbers that the
question gave, the last result of the working, and the word before each. The gold plays no part in
the choice, so a reply cannot be right for two different golds.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from course_utils.rewards import grammar
from course_utils.rewards.grammar import EQUALS, RETRACTS, Span, Unreadable, any_of, pattern
from course_utils.rewards.numbers import NUMBER, in_digits, plain, values_in, with_plain_fractions

_WINDOW = 4000  # the answer is looked for in this many characters at the reply's end

_ANY_TAG = re.compile(r"</?[a-zA-Z_]{2,}>")
_BOLD = re.compile(r"\*\*(?=\S)([^*\n]{1,80})\*\*(?!:)")
_SENTENCE_END = re.compile(r"((?<!^[A-J])(?<![ap]\.m)(?<!\bRs)(?<!\bapprox)[.!](?: |$)|(?<=\?) )")
_LIST_MARKER = pattern(r"(?m)^[ #]*step \d+[.:]|(?<=\n) ?\d+[.)](?= [^\W\d])")
# Only at the very start is it sure that no other candidate has come before.
_OPENING_GUESS = pattern(r"\A\s*(?:maybe|perhaps|possibly),? ")
_ANNOUNCED = pattern(r"answer(?: is\b:?|[\"']? ?:)|(?:correct|right|best) (?:option|choice) is\b:?")
_MOVES_ON = pattern(
    rf"\W*{any_of('so therefore thus hence finally next now')}|.*\banswer(?: is\b| ?:|$)"
)

_CONFIRMS = pattern(rf"[✓✔✅]|{any_of('correct matches checks_out as_required as_expected true')}")
_CHECKS = pattern(
    r"\W*(?:(?:now|let'?s|let (?:me|us)|we can|you can|to|as|an?|quick|sanity|final|double)[ ,-]+)*"
    r"(?:check|verif|confirm|proof)\w*"
    r"(?: ?[:,]|$| (?:this|it|by|(?:the|our|my) (?:answer|result|solution|work))\b)"
    r"|\W*(?:indeed,|th(?:is|at) (?:matches|checks out))"
    rf"|\W*(?:substitut|plugg)ing\b.*(?:{_CONFIRMS.pattern})"
)
_NOTE = pattern(
    rf"\W*(?:note ?:|{any_of('confidence let_me_know (?:I_)?hope feel_free would_you')})"
    r"|\([a-z]{2}"
)
_EXPLAINS = pattern(rf"\W*{any_of('explanation reason(?:ing)? why because this that here')}")

_REASON = pattern(r"(?<!\band)(?<!\bbut) (?:because|since|(?:at|when|for) [a-z] ?=(?!.*=))|, as\b")
_BRACKETED = re.compile(r"(?<=[\w%.°²³]) \((?![-$\d.,]+\))[^()]*\)(?![^=]*=)")
_NEW_STEP = ";|" + any_of("so therefore thus hence then but and leaving giving(?!_away) making")
_NEW_CLAUSE = pattern(rf"{_NEW_STEP}|, (?!(?:after|including|for|in|over|if|assuming)\b)")
# "The 16 glasses" and "a 45-hour week" are things already known, and not news.
_KNOWN = pattern(rf"{any_of('the all those these his its their your every per (?:of|for)_her')} $")
_CIRCUMSTANCE = pattern(
    rf"(?:{any_of('in for after over within during across among from on at by out_of')}"
    r"|\b(?:to|after \w+ing|by \w+ing)(?: (?!be\b|get\b|give\b)[a-z]+){1,2}|\b(?:after|by) \w+ing"
    r"|\b(?:if|when|assuming|including)(?: [a-z]+){0,4}) $"
)
_RESULT = pattern(rf"(?<!when it )(?<!if it ){any_of('is are was equals gives get leaves')} $")
_YES_OR_NO = pattern(r"(yes|no|true|false)(?:$|[,:;]| [-—])")
_PREDICATE = pattern(r"(.*\b(?:is|are|was|were)):? (.+)")


class _Sentence(NamedTuple):
    text: str
    end: str  # what separates it from the next
    bold: list[str]


def _sentences(text: str) -> list[_Sentence]:
    written = _ANY_TAG.sub("\n", text[-_WINDOW:])
    cleaned = "\n".join(map(plain, written.split("\n")))
    cleaned = _OPENING_GUESS.sub(
        lambda guess: "\n" * guess[0].count("\n"), _LIST_MARKER.sub("", cleaned)
    )
    sentences = []
    for line, as_written in zip(cleaned.split("\n"), written.split("\n"), strict=True):
        bold = [plain(each).strip(" .") for each in _BOLD.findall(as_written)]
        parts = _SENTENCE_END.split(line)
        for part, end in zip(parts[::2], [*parts[1::2], "\n"], strict=True):
            if part.strip():
                own = [each for each in bold if each in part and not each.endswith(":")]
                sentences.append(_Sentence(part.strip(), end, own))
    return sentences


def _following(sentences: Sequence[_Sentence], place: int) -> str:
    later = "".join(each.text + each.end for each in sentences[place + 1 :])
    return (sentences[place].end + later).rstrip()


def _bold_values(sentence: _Sentence) -> set[object]:
    """Return the numbers that bold type singles out. A bold phrase with several gives none."""
    return {values[0] for values in map(values_in, sentence.bold) if len(values) == 1}


def _in_play(sentences: Sequence[_Sentence], is_number: bool) -> list[int]:
    """The places of the sentences that may hold the answer: not a check, a note or a reason.

    A headline is an answer in bold, or alone at the start. Only words can explain one: a later
    calculation shows that it was just a step.
    """
    places: list[int] = []
    is_aside = is_headline = False
    last_sum = max((n for n, each in enumerate(sentences) if "=" in each.text), default=-1)
    for place, sentence in enumerate(sentences):
        text = sentence.text
        if RETRACTS.search(text):
            places, is_aside, is_headline = [], False, False
        elif places and not _ANNOUNCED.search(text):
            if _CHECKS.match(text) or (is_headline and place > last_sum and _EXPLAINS.match(text)):
                is_aside = True
            elif _MOVES_ON.match(text) and not _CONFIRMS.search(text):
                is_aside = False
            if is_aside or _NOTE.match(text):
                continue
        if not is_number or NUMBER.search(text):
            places.append(place)
            is_aside = False
            is_bare = place == 0 and len(text.split()) <= 2
            is_headline = is_bare or len(_bold_values(sentence)) == 1
    return places


def _announcement(sentences: Sequence[_Sentence], is_number: bool) -> tuple[int, Span] | None:
    """The last "the answer is", unless the reply takes it back."""
    for place in reversed(range(len(sentences))):
        text = sentences[place].text
        if found := list(_ANNOUNCED.finditer(text)):
            before, stated = text[: found[-1].start()], text[found[-1].end() :].lstrip(": ")
            if not stated and place + 1 < len(sentences):
                place, stated = place + 1, sentences[place + 1].text
            if is_number:
                stated = in_digits(stated)
            if not is_number or NUMBER.search(stated):
                return place, Span(stated, "announced", before, _following(sentences, place))
            if found[-1][0].lower().endswith("is") and re.search(r"\w", stated):
                break  # "The answer is unknown" withdraws an earlier announcement
        if RETRACTS.search(text):
            break
    return None


def _is_known(number: re.Match[str]) -> bool:
    before, after = number.string[: number.start()], number.string[number.end() :]
    return bool(_KNOWN.search(before[-20:]) or re.match(r"-[a-z]{3,} [a-z]", after))


def _without_reasons(text: str) -> str:
    """The sentence without what only explains a number that it has already stated."""
    first = next((number for number in NUMBER.finditer(text) if not _is_known(number)), None)
    if first is None:
        return text
    statement, rest = text[: first.end()], text[first.end() :]
    if grammar.OFFERS_ANOTHER.search(rest):
        return text
    reason = _REASON.search(rest)
    if reason and not re.search(any_of("so therefore thus then"), rest[reason.end() :]):
        text = statement + rest[: reason.start()]
    return _BRACKETED.sub(lambda part: "" if part.start() >= first.end() else part[0], text)


def _is_circumstance(earlier: re.Match[str], number: re.Match[str]) -> bool:
    """Whether `number` only says when, or for what, `earlier` holds: "45 miles after 4 hours"."""
    between, after = number.string[earlier.end() : number.start()], number.string[number.end() :]
    if _NEW_CLAUSE.search(re.sub(r"\b(?:after|by) \w+ing", "after", between)):
        return False
    if _is_known(number):
        return True
    if number["currency"] and between.endswith((" for ", " at ")):  # a price is news
        return False
    is_odds = between in (" in ", " over ") and not after.strip()
    return bool(_CIRCUMSTANCE.search(between)) and not is_odds


def _chosen(numbers: list[re.Match[str]], bold: set[object], given: str, working: str) -> int:
    """Which of a sentence's numbers is its answer."""
    text, last = numbers[0].string, len(numbers) - 1
    values = [next(iter(values_in(number[0])), None) for number in numbers]
    in_bold = [n for n, value in enumerate(values) if value in bold]
    if len(bold) == 1 and in_bold and not re.search(_NEW_STEP, text[numbers[in_bold[-1]].end() :]):
        return in_bold[-1]
    if _RESULT.search(text[: numbers[last].start()][-30:]):
        return last
    if EQUALS.search(text) and not _NEW_CLAUSE.search(text, numbers[0].end()):
        return 0  # the numbers begin after the last equals sign
    main = last
    while main and _is_circumstance(numbers[main - 1], numbers[main]):
        main -= 1
    news = [n for n, number in enumerate(numbers) if not _is_known(number)]
    known = values_in(plain(given[-_WINDOW:]))
    fresh = [n for n in news if values[n] not in known]
    if known and len(fresh) == 1:
        is_an_earlier_step = fresh[0] < main and _NEW_CLAUSE.search(text, numbers[fresh[0]].end())
        if not is_an_earlier_step:
            return fresh[0]
    *sums, tail = EQUALS.split(working)
    if sums and values[main] in values_in(working.replace("/", "÷")):
        result = values_in(tail)[:1]
        return next((n for n in news if n >= main and [values[n]] == result), main)
    return main if main in news or not news else news[-1]


def _concluding_number(
    sentence: str, sentences: Sequence[_Sentence], place: int, question: str
) -> Span:
    """Return the span of a sentence as far as its answer.

    What follows must not add to that, or offer another.
    """
    whole = grammar.without_delimiters(with_plain_fractions(sentence))
    text = _without_reasons(grammar.without_restatement(whole))
    numbers = list(NUMBER.finditer(text, len(text) - len(EQUALS.split(text)[-1])))
    if len(numbers) > 1:
        working = "\n".join(each.text for each in sentences[:place])
        chosen = _chosen(numbers, _bold_values(sentences[place]), question, working)
        if later := numbers[chosen + 1 :]:
            between = text[numbers[chosen].end() : later[0].start()]
            if grammar.is_one_phrase(between) or not re.search(r"[^\W\d]{2}", between):
                raise Unreadable("it gives several numbers")
            grammar.require_asserted("", text[numbers[chosen].end() :])
            text = text[: later[0].start()]
    # A formula is found by its delimiters, so a sentence that has lost nothing keeps them.
    return Span(sentence if text == whole else text, "last", "", _following(sentences, place))


def _is_sentence(stated: str) -> bool:
    """Whether an announcement goes on as "Tom has 12" does, and not straight to its value."""
    first = NUMBER.search(stated)
    return bool(first and (_is_known(first) or grammar.is_clause(stated[: first.start()])))


def number_span(text: str, question: str) -> Span:
    """Where a reply states its answer, if that is a number."""
    sentences = _sentences(in_digits(text))
    places = _in_play(sentences, is_number=True)
    if announcement := _announcement(sentences, is_number=True):
        place, span = announcement
        goes_on = any(n > place and "=" in sentences[n].text for n in places)
        if not _is_sentence(span.text):
            if not (goes_on and "=" in grammar.without_explanation(span.text)[0]):
                return span
        elif not goes_on:
            grammar.require_asserted(f"{span.before} is ", "")
            conclusion = _concluding_number(span.text, sentences, place, question)
            return conclusion._replace(before=span.before)
    if not places:
        if any(NUMBER.search(each.text) for each in sentences):
            raise Unreadable("the reply takes it back")
        return Span("".join(each.text + each.end for each in sentences).strip(), "last")
    place = places[-1]
    if grammar.GIVES_UP.search(sentences[place].text + _following(sentences, place)):
        raise Unreadable("the reply says that it cannot tell")
    return _concluding_number(sentences[place].text, sentences, place, question)


def whole_span(text: str) -> Span:
    """What a reply announces, if its answer is not a number, or else all of it."""
    if announcement := _announcement(_sentences(text), is_number=False):
        return announcement[1]
    return Span(_OPENING_GUESS.sub("", plain(_ANY_TAG.sub("\n", text[-_WINDOW:]))).strip(), "last")


def phrase_span(text: str, *, is_yes_or_no: bool) -> Span | None:
    """Return the span of the words that a reply singles out, if there are any.

    They are an opening "Yes", its one phrase in bold, or else what its last sentence says that
    something is.
    """
    sentences = _sentences(text)
    if not (places := _in_play(sentences, is_number=False)):
        return None
    if is_yes_or_no and places[0] == 0 and (word := _YES_OR_NO.match(sentences[0].text)):
        later = [_YES_OR_NO.match(each.text) for each in sentences[1:]]
        rest = sentences[0].text[word.end(1) :]
        if any(later) or re.search(r"(?i)\b(?:yes|no|true|false)(?:$|,)", rest):
            return None
        return Span(word[1], "announced", "", _following(sentences, 0))
    bold = [(n, phrase) for n in places for phrase in sentences[n].bold]
    if len(bold) == 1 and bold[0][0] in (0, places[-1]):
        place, phrase = bold[0]
        before, _, after = sentences[place].text.partition(phrase)
        is_listed = re.search(r"(?:,|\band) $", before) or re.match(r",| and\b", after)
        if not is_listed:
            grammar.require_asserted(before, after)
            return Span(phrase, "announced", before, _following(sentences, place))
    if said := _PREDICATE.fullmatch(sentences[places[-1]].text):
        return Span(said[2], "announced", said[1], _following(sentences, places[-1]))
    return None
