"""Well-known shapes of data: chat formats, and questions that are spread over several columns."""

from collections.abc import Collection, Sequence
from string import ascii_uppercase
from typing import Any
from unicodedata import normalize

from course_utils.errors import CourseError
from course_utils.reading.records import as_text
from course_utils.reading.tool_calls import TOOLS, Message, as_calls, as_tools

_ROLES = {
    "human": "user",
    "developer": "system",
    "function": "tool",
    "observation": "tool",
} | dict.fromkeys(("gpt", "model", "bot", "ai", "chatgpt"), "assistant")
BEFORE_QUESTION = ("context", "passage", "body", "story")
OPTION_LISTS = ("choices", "options")


def content_text(value: Any) -> str | None:
    """Return a message's content as text, if it is text or a list of parts that are all text."""
    if not isinstance(value, list):
        return value if isinstance(value, str) else None
    parts: Any = [part.get("text") if isinstance(part, dict) else part for part in value]
    return "".join(parts) if all(isinstance(part, str) for part in parts) else None


def _role(written: str) -> str:
    name = normalize("NFKC", written).lower().strip(" .:")
    if (role := _ROLES.get(name, name)) not in ("system", "user", "assistant", "tool"):
        raise CourseError(
            f"A message has the role {written!r}, which a chat template may leave out. "
            "Rename it to system, user, assistant or tool."
        )
    return role


def as_chat(value: Any) -> list[Message] | None:
    """Make a chat of text, or of messages in OpenAI's, ShareGPT's or Gemini's form.

    Anything else gives None.
    """
    if not isinstance(value, list):
        return [{"role": "user", "content": text}] if (text := as_text(value)) else None
    chat = []
    for turn in value:
        if not isinstance(turn, dict):
            return None
        role = turn.get("role") or turn.get("from")
        given = (content_text(turn.get(key)) for key in ("content", "value", "parts", "text"))
        content = next((each for each in given if each is not None), None)
        calls = as_calls(turn.get("tool_calls"))
        is_unreadable = turn.get("tool_calls") and not calls
        if not isinstance(role, str) or is_unreadable or (content is None and not calls):
            return None
        message: Message = {"role": _role(role), "content": content or ""}
        if calls:
            message["tool_calls"] = calls
        if tools := as_tools(turn.get(TOOLS)):
            message[TOOLS] = tools
        chat.append(message)
    return chat


def as_passage(value: Any) -> str | None:
    """The text of a list of sentences. None for any other value, such as a list of words."""
    if not isinstance(value, list) or not all(isinstance(part, str) for part in value):
        return None
    sentences = [part.strip() for part in value]
    return " ".join(sentences) if any(s.endswith((".", "?", "!")) for s in sentences) else None


def _option_columns(names: Collection[str], answer: Any) -> list[str]:
    """Return the columns that hold a question's options.

    Columns a, b and c may hold a sum's numbers instead, unless the `answer` names one of them.
    """
    for prefix in ("", "option_", "option", "choice_", "choice"):
        labellings = ["abcdefghij"]
        if prefix:
            labellings.append("123456789")
        for labels in labellings:
            found = [prefix + label for label in labels]
            count = next((n for n, name in enumerate(found) if name not in names), len(found))
            if count >= 2 and (prefix or count >= 4 or str(answer).lower() in found[:count]):
                return found[:count]
    return []


def joining_template(
    prompt: str, names: Collection[str], answer: Any
) -> tuple[str, list[str]] | None:
    """The template that makes a whole question of these columns, and the ones that it uses."""
    before = [name for name in BEFORE_QUESTION if name in names and name != prompt]
    after = ["input"] if prompt == "instruction" and "input" in names else []
    after += [name for name in OPTION_LISTS if name in names]
    options = _option_columns(names, answer)
    if not (before or after or options):
        return None
    lines = (
        f"\n{letter}) {{{name}}}" for letter, name in zip(ascii_uppercase, options, strict=False)
    )
    template = "\n\n".join(f"{{{name}}}" for name in [*before, prompt, *after]) + "".join(lines)
    return template, [*before, *after, *options]


def option_texts(options: Any) -> Sequence[Any] | None:
    """A list of options, which ARC keeps under "text"."""
    listed = options.get("text") if isinstance(options, dict) else options
    return listed if isinstance(listed, list) else None


def lettered(options: Any) -> Any:
    if (texts := option_texts(options)) is not None:
        given = options.get("label") if isinstance(options, dict) else None
        is_lettered = all(
            str(text).lstrip("(")[1:2] in (")", ".") and str(text).lstrip("(")[0].isalpha()
            for text in texts
        )
        if is_lettered:
            return "\n".join(map(str, texts))
        options = dict(zip(given or ascii_uppercase, texts, strict=False))
    if isinstance(options, dict):
        return "\n".join(f"{label}) {text}" for label, text in options.items() if text is not None)
    return options
