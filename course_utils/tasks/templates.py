"""Finding the sentence template that a generated question was made from."""

import re
from collections.abc import Iterable
from functools import cache

_BLANK = re.compile(r"\{\w+\}")


@cache
def _pattern(template: str) -> re.Pattern[str]:
    return re.compile(r"\w+".join(map(re.escape, _BLANK.split(template))), re.IGNORECASE)


def template_behind(question: str, templates: Iterable[str]) -> str:
    """The template that gives this question when each blank is one word, or else the question.

    It is looked up, and is no column, so that the rows stay as stored runs recorded them.
    """
    return next((each for each in templates if _pattern(each).fullmatch(question)), question)
