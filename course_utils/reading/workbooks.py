"""Excel workbooks. A cell is read as it is shown: 3.33, and not the 3.3333 that is stored."""

import re
import warnings
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

from course_utils._console import warn_once
from course_utils.errors import CourseError
from course_utils.reading.answers import with_decimal_points
from course_utils.reading.records import (
    ReadOptions,
    Records,
    as_text,
    require_within_limits,
)
from course_utils.reading.tables import Grid, grid_records, header_likeness

_LITERAL = r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]|[_*].'
_NUMBER_PARTS = re.compile(
    rf"{_LITERAL}|\[[^\]]*\]|(?P<code>[#0?][#0?,.]*(?:E[-+]0+)?|%)|(?P<own>.)"
)
_DATE_PARTS = re.compile(
    rf"{_LITERAL}|(?P<code>\[h+\]|AM/PM|y+|m+|d+|h+|s+)|\[[^\]]*\]|(?P<own>.)", re.IGNORECASE
)
_FRACTION = re.compile(r"(# )?\?+/(\?+|\d+)")
_FOLLOWS_THE_READER = ("mm-dd-yy", "m/d/yy h:mm")  # each country's Excel shows these its own way
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def _literal(part: re.Match[str]) -> str:
    return part["quoted"] or part["escaped"] or part["currency"] or part["own"] or ""


def _fraction(value: Decimal, is_mixed: bool, below: str) -> str:
    exact = Fraction(value)
    if below.isdigit():
        near = Fraction(round(exact * int(below)), int(below))
    else:
        near = exact.limit_denominator(10 ** len(below) - 1)
    whole, rest = divmod(near, 1)
    return f"{whole} {rest}" if is_mixed and whole and rest else str(near)


def _digits(value: Decimal, code: str) -> str:
    whole, _, places = code.partition("E")[0].partition(".")
    if "E" in code:
        return f"{float(value):.{len(places)}E}"
    value /= 1000 ** (len(code) - len(code.rstrip(",")))
    places = places.rstrip(",")
    rounded = value.quantize(Decimal(10) ** -len(places), context=_ROUNDING)
    before, _, after = format(rounded, ",f" if "," in whole.rstrip(",") else "f").partition(".")
    after = after.rstrip("0").ljust(places.count("0"), "0")
    before = before.zfill(whole.count("0"))
    return f"{before}.{after}" if after else before


def _number_shown(number: float, look: str) -> str | None:
    """Write a number as its format shows it, or return None if that format cannot be read.

    A negative number keeps its minus, even where an accountant's format shows brackets.
    """
    sign = "-" if number < 0 else ""
    value, look = Decimal(f"{abs(number):.15g}"), look.split(";")[0]
    if fraction := _FRACTION.fullmatch(look):
        return sign + _fraction(value, bool(fraction[1]), fraction[2])
    parts = list(_NUMBER_PARTS.finditer(look))
    codes = [part["code"] for part in parts if part["code"] not in (None, "%")]
    if not codes or re.search(r"\[[<>=]|/\?", look):
        return None
    value *= 100 ** sum(part["code"] == "%" for part in parts)
    digits = _digits(value, "".join(codes))
    pieces = [digits]
    for code in codes[:0:-1]:  # a postcode's or a telephone number's groups, from the right
        pieces[:1] = [pieces[0][: -len(code)], pieces[0][-len(code) :]]
    shown = (
        pieces.pop(0) if p["code"] not in (None, "%") else p["code"] or _literal(p) for p in parts
    )
    return sign + "".join(shown).strip()


def _date_shown(value: Any, look: str) -> str | None:
    hours = 0
    if isinstance(value, timedelta):
        hours, value = int(value.total_seconds() // 3600), datetime.min + abs(value)
    elif isinstance(value, time):
        value = datetime.combine(date.min, value)
    parts = list(_DATE_PARTS.finditer(look.split(";")[0]))
    codes = [part["code"].lower() for part in parts if part["code"]]
    hour = (value.hour - 1) % 12 + 1 if "am/pm" in codes else value.hour
    numbers = {"d": value.day, "m": value.month, "h": hour, "s": value.second}
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
    shown = []
    for before, code, after in zip(["", *codes], codes, [*codes[1:], ""], strict=False):
        is_minutes = code in ("m", "mm") and ("h" in before or "s" in after)
        if code in names or code == "am/pm":
            shown.append(value.strftime(names.get(code, "%p")))
        elif code.startswith("["):
            shown.append(str(hours))
        elif len(code) <= 2 and code[0] in numbers:
            shown.append(str(value.minute if is_minutes else numbers[code[0]]).zfill(len(code)))
        else:
            return None
    return "".join(shown.pop(0) if p["code"] else _literal(p) for p in parts) if codes else None


def _shown(cell: Any) -> str:
    value, look = cell.value, cell.number_format or "General"
    if isinstance(value, str):  # Excel writes a control character, such as a return, as _x000D_
        return (
            re.sub(r"_x([0-9A-F]{4})_", lambda code: chr(int(code[1], 16)), value)
            .replace("\r\n", "\n")
            .replace("\r", "\n")
            .strip()
        )
    stored = as_text(value) or ""
    if value is None or isinstance(value, bool) or look in ("General", "@", *_FOLLOWS_THE_READER):
        return stored
    if look == "yyyy-mm-dd h:mm:ss":  # what programs write, for a date with no format of its own
        return stored
    shown = (_number_shown if isinstance(value, int | float) else _date_shown)(value, look)
    if shown is None:
        warn_once(f"Cells in the format {look!r} are read as they are stored, not as shown.")
    elif look == "d-mmm":
        warn_once("A cell shows a date such as 2-Jan. Excel does that to a fraction such as 1/2.")
    return shown or stored


def _sheet_grid(sheet: Any) -> Grid:
    sheet.reset_dimensions()  # some programs record the wrong size
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        yield f"row {number}", [_shown(cell) for cell in cells]


def _choose_sheet(workbook: Any, options: ReadOptions, path: Path) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if options.subset is None:
        visible = [s for s in sheets.values() if s.sheet_state == "visible"] or [*sheets.values()]
        likeness = {sheet.title: header_likeness(_sheet_grid(sheet), options) for sheet in visible}
        best = max(likeness.values())
        found = [title for title in likeness if likeness[title] == best]
        if len(found) == 1 or not best[0]:
            return sheets[found[0]]
        raise CourseError(
            f"{path} has questions on several sheets: {', '.join(found)}. Choose with --subset."
        )
    for title, sheet in sheets.items():
        if title.casefold() == options.subset.casefold():
            return sheet
    raise CourseError(f"{path} has no sheet '{options.subset}'. Choose {', '.join(sheets)}.")


def workbook_records(path: Path, options: ReadOptions) -> Records:
    from openpyxl import load_workbook

    with zipfile.ZipFile(path) as archive:
        require_within_limits(path, size=sum(part.file_size for part in archive.infolist()))
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
        sheet = _choose_sheet(load_workbook(file, read_only=True, data_only=True), options, path)
        records = grid_records(_sheet_grid(sheet), options, str(path), "Give that column a name.")
        return with_decimal_points(
            records, options, str(path), is_european=False, prefers_decimals=True
        )
