"""Plain numbers and their units: finding them in text, and reading them exactly."""

import re
from fractions import Fraction
from typing import NamedTuple
from unicodedata import normalize

_LONGEST = 200  # no real answer is longer, and converting a huge one is slow
_SCALES = {
    "dozen": 12,
    "hundred": 10**2,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}

NUMBER = re.compile(
    rf"""
    (?=[-+$€£¥₹.\d])                # passes over words quickly
    (?P<sign>(?<![\w)%])(?<![\d)%][ ])[-+][ ]?)?  # not the minus of "20-6"
    (?P<currency>(?:[$€£¥₹][ ]?)?)
    (?P<late_sign>(?<=[$€£¥₹])-)?
    (?P<digits>
        (?:\d++[ ])?\d++[ ]?/[ ]?\d++(?![.,]\d)
      | (?:\d{{1,3}}(?:,\d{{3}})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d{{1,3}}(?!\d))?
      | (?<![.\w])\.\d+
    )
    (?P<percent>[ ]?(?:%|per[ ]?cent\b))?
    (?P<scales>(?:[ ]?(?:{"|".join(_SCALES)})s?\b){{0,3}})
    """,
    re.VERBOSE | re.IGNORECASE,
)

_SPACES = re.compile(r"[^\S\n]{2,}|[^\S\n ]")
# Emphasis touches a word on one side only, which tells it from the stars in 2*7 and 2 * 7.
_EMPHASIS = re.compile(
    r"(?<![^\s(\[$:=>{])[*_`]++(?=\S)|(?<=[^\s*_`])(?:[*_`]++(?![^\s.,;:!?)\]%$<}])|\*\*(?=[a-z]))"
)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_SPELLINGS = {"−": "-", "–": "-", "{,}": ",", "\\$": "$", "\\%": "%", "\\,": " ", "\\ ": " "}
_SPELLINGS |= {"\\;": " ", "\\!": "", "\\quad": " ", "’": "'", "\\left": "", "\\right": ""}
_LATEX_SEPARATOR = re.compile(r"(?<=\d)(?:,\\! ?|\\, ?|\{,\} ?)(?=\d{3}(?!\d))")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,/^])\d{1,3}(?: \d{3})+(?![\d/])")
_FRACTION = re.compile(r"(?:(\d) ?)?\\[dt]?frac ?\{ ?(-?\d+) ?\} ?\{ ?(\d+) ?\}")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_TEXT = re.compile(r" ?\\(?:text|textbf|mathrm|mathbf|mbox) ?\{ ?([^{}]*)\}")
_RAISED = re.compile("(?<=10)[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_TIMES_TEN = re.compile(
    r"(?<=\d) ?(?:\\times|\\cdot|[×x*·]) ?10 ?\^ ?"
    r"(?:[{(] ?([-+]? ?\d{1,3}) ?[})]|([-+]?\d{1,3}))(?![\d^]|\.\d)"
)
_UNIT_POWER = re.compile(
    r"(?<![a-z\\])([cmkd]?m|ft|in|yd|mi|s|(?:unit|inche|meter|metre|mile)s?|feet)"
    r"(?: ?\^ ?(?:\{([23])\}|([23]))|([23])\b(?![.,]\d))"
)
_DEGREES = re.compile(r" ?\^ ?(?:\{\\circ\}|\\circ)")

_PI = re.compile(r"(?<=[\d*/]) ?pi\b|(?<![\w\\])pi(?= ?[*/^])")
_NEGATIVE = re.compile(r"\b(?:negative|(?<=\bis )minus) (?=\d)")

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NAMES = {name: value for value, name in enumerate(_SMALL.split())}
_NAMES |= {name: 10 * value for value, name in enumerate(_TENS.split(), start=2)}
_NAMED = re.compile(
    rf"\b(?:(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_SMALL.split()[1:10])})"
    rf"|{'|'.join(_NAMES)})\b",
    re.IGNORECASE | re.ASCII,
)

_UNIT_WORDS = re.compile(r" ?°? ?((?:[ap]\.m\b|[¢€£]|[^\W\d_]+(?:/[^\W\d_]+)?| (?=[^\W\d_])){0,7})")
_CURRENCIES = {"dollar": "$", "usd": "$", "euro": "€", "eur": "€", "gbp": "£", "yen": "¥"}
_CURRENCIES |= {"rupe": "₹", "cent": "¢", "penc": "¢", "¢": "¢", "€": "€", "£": "£"}
_ENDS_UNIT = re.compile(
    r"\b(?:in(?= )|a|an|the|of|for|per|each|to|at|on|by|and|or|left|total|altogether|now|is|are|was"
    r"|were|so|because|since|after|from|with|out|not|remaining|overall|exactly|too|then)\b"
)


class Quantity(NamedTuple):
    value: int | Fraction
    is_percent: bool = False
    units: tuple[str, ...] = ()  # the words after it, such as ("red", "appl")
    currency: str = ""

    def matches(self, gold: "Quantity") -> bool:
        """Whether this equals the gold. A missing unit is forgiven, and 40% is both 40 and 0.4."""
        if self.currency and gold.currency and self.currency != gold.currency:
            return False
        if self.units and gold.units and gold.units[-1] not in self.units:
            return False
        if self.is_percent == gold.is_percent:
            return self.value == gold.value
        percent, bare = (self, gold) if self.is_percent else (gold, self)
        return not bare.currency and percent.value in (bare.value, bare.value * 100)


def plain(text: str) -> str:
    """Give one spelling to what has many: spaces, Markdown, signs and simple LaTeX."""
    text = _EMPHASIS.sub("", _SPACES.sub(" ", text))
    if "\\" in text or "{" in text or not text.isascii():
        text = _LATEX_SEPARATOR.sub(",", text.translate(_FULL_WIDTH))
        text = _VULGAR.sub(
            lambda part: "\\frac{" + normalize("NFKC", part[0]).replace("⁄", "}{") + "}", text
        )
        text = _RAISED.sub(lambda power: f"^{{{normalize('NFKC', power[0])}}}", text)
        text = text.replace("\\rightarrow", "→")
        for fancy, simple in _SPELLINGS.items():
            text = text.replace(fancy, simple)
        text = _SPACES.sub(" ", _DEGREES.sub("°", _TEXT.sub(r" \1", text)))
    text = _NEGATIVE.sub("-", _PI.sub("π", text))
    text = _TIMES_TEN.sub(lambda power: "e" + (power[1] or power[2]).replace(" ", ""), text)
    text = _UNIT_POWER.sub(lambda m: m[1] + "²³"[int(m[2] or m[3] or m[4]) - 2], text)
    return _SPACED_THOUSANDS.sub(lambda digits: digits[0].replace(" ", ","), text)


def in_digits(text: str) -> str:
    """Give a text that has no digits the digits for its one named number, such as "forty-two"."""
    if re.search(r"\d", text):
        return text
    named = list(_NAMED.finditer(text))
    if len(named) != 1:
        return text
    before, name, after = text[: named[0].start()], named[0][0].lower(), text[named[0].end() :]
    if name == "one" and not re.fullmatch(r"(?s)(?:.*(?: is|:))?\W*", before + after):
        return text  # as in "no one" and "one of them"
    return f"{before}{sum(_NAMES[word] for word in re.split('[- ]', name))}{after}"


def with_plain_fractions(text: str) -> str:
    return _FRACTION.sub(lambda part: f"{part[1] or ''} {part[2]}/{part[3]}".lstrip(), text)


def _singular(unit: str) -> str:
    """Strip a unit's plural ending, roughly: "boxes" and "box" agree, and "ms" is not "m"."""
    unit = unit.replace(".", "")
    return unit.removesuffix("s").removesuffix("e") if len(unit) > 2 else unit


def quantity(number: re.Match[str]) -> Quantity | None:
    """The value of a match of NUMBER. 1/0 has none."""
    digits = re.sub(r",| ?(/) ?", r"\1", number["digits"])
    if len(digits) > _LONGEST:
        return None
    try:
        # Most answers are whole numbers, and an int is much quicker than a Fraction.
        value = int(digits) if digits.isdecimal() else sum(map(Fraction, digits.split()))
    except ZeroDivisionError:
        return None
    for scale in re.findall("|".join(_SCALES), number["scales"].lower()):
        value *= _SCALES[scale]
    if "-" in f"{number['sign']}{number['late_sign']}":
        value = -value
    following = _UNIT_WORDS.match(number.string, number.end())
    words = _ENDS_UNIT.split(following[1].casefold())[0].split() if following else []
    units = [_singular(word) for word in words if word not in ("more", "fewer", "less")]
    currency = next((_CURRENCIES[u] for u in units if u in _CURRENCIES), number["currency"].strip())
    is_percent = bool(number["percent"])
    return Quantity(value, is_percent, tuple(u for u in units if u not in _CURRENCIES), currency)


def values_in(text: str) -> list[int | Fraction]:
    """The value of each number in a text, in order."""
    found = map(quantity, NUMBER.finditer(with_plain_fractions(text)))
    return [each.value for each in found if each]
