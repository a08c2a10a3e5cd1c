"""The checker's first step: finding the span of a reply that is marked as its answer."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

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
    if len(markers) > 1 and len(joined := _with_neighbours(text, markers, answer_tag)) > 1:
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
    return span and span.text
