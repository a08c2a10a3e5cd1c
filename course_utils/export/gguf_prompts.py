"""The chat template in Jinja for llama.cpp, and in Go's syntax for Ollama's Modelfile."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from course_utils.export.gguf_tensors import adds_a_space, adds_start_token, not_covered

_SPACE_FIRST = (
    "{%- set spaced = namespace(all=[]) %}{%- for m in messages %}{%- set spaced.all = spaced.all "
    "+ [{'role': m['role'], 'content': ' ' + m['content'] | trim}] %}{%- endfor %}"
    "{%- set messages = spaced.all %}"
)
_END_OF_CALLS_AS_TEXT = "{%- set messages = chat.messages -%}\n"  # see models/tool_chat.py
_BLANK = "BLANK7f3a"
# A template that tells the date, as Llama 3.2's does, must not keep the day of the export.
_MARK_TODAY = "{%- macro strftime_now(form) %}TODAY7f3a{{ form }}7f3aTODAY{% endmacro %}"
_TODAY = re.compile("TODAY7f3a(.*?)7f3aTODAY")


def writes_calls_as_text(tokenizer: Any) -> bool:
    """Whether its tool calls are in the course's short form, and not in one of the model's own."""
    return _END_OF_CALLS_AS_TEXT in tokenizer.get_chat_template()


def chat_template(tokenizer: Any, options: Mapping[str, Any], system_prompt: str) -> str:
    """Return the model's own template, with the options of its run written in."""
    start = "".join(f"{{%- set {name} = {value!r} %}}" for name, value in options.items())
    if '"""' in system_prompt:  # a Modelfile has no way to escape that
        first = {"role": "system", "content": system_prompt}
        start += (
            "{%- if messages[0].role != 'system' %}"
            f"{{%- set messages = [{json.dumps(first, ensure_ascii=False)}] + messages %}}"
            "{%- endif %}"
        )
    short_form, end, own = tokenizer.get_chat_template().rpartition(_END_OF_CALLS_AS_TEXT)
    # llama.cpp cannot join a dictionary's keys. And if the template shows it how calls are
    # written, it fails on every reply that has one, so they must stay ordinary text.
    short_form = re.sub(r"([\w.]+) \| join", r"(\1 or {}).keys() | list | join", short_form)
    short_form = short_form.replace("message.tool_calls or []", "[]")
    if adds_a_space(tokenizer):
        own = _SPACE_FIRST + own
    return start + short_form + end + own


@dataclass(frozen=True)
class ChatSettings:
    """The settings with which the model was evaluated."""

    system_prompt: str
    template: str
    stops: list[str]
    max_new_tokens: int  # 0 for no limit


def _literal(text: str) -> str:
    """Return text as it is, or as a Go string if Go's templates or a Modelfile would misread it."""
    is_plain = not re.search(r'[{}"\r]', text)
    return text if is_plain else "{{ " + json.dumps(text, ensure_ascii=False) + " }}"


def _date_in_go(form: str) -> str:
    """Translate a strftime format into pieces of Ollama's `currentDate`, such as 2026-01-31."""
    month = "(slice currentDate 5 7)"
    parts = {
        "%Y": "{{ slice currentDate 0 4 }}",
        "%m": "{{ slice currentDate 5 7 }}",
        "%d": "{{ slice currentDate 8 10 }}",
    }
    for code in ("%b", "%B"):
        parts[code] = "".join(
            f'{{{{ if eq {month} "{n:02}" }}}}{date(2000, n, 1):{code}}{{{{ end }}}}'
            for n in range(1, 13)
        )
    if not parts.keys() >= set(re.findall("%.", form)):
        raise not_covered("a chat template that tells the time")
    return re.sub("%.", lambda found: parts[found[0]], form)


def _in_go(text: str) -> str:
    pieces = _TODAY.split(text)  # text, a date's format, text, and so on
    return "".join(_date_in_go(p) if n % 2 else _literal(p) for n, p in enumerate(pieces))


def _between_messages(tokenizer: Any, template: str, *roles: str) -> list[str]:
    """Return what the template writes before, between and after messages with these roles."""
    text = tokenizer.apply_chat_template(
        [{"role": role, "content": _BLANK} for role in roles],
        chat_template=_MARK_TODAY + template,
        add_generation_prompt=True,
        tokenize=False,
    )
    if adds_start_token(tokenizer):  # Ollama adds it
        text = text.removeprefix(tokenizer.bos_token)
    pieces = text.split(_BLANK)
    if len(pieces) != len(roles) + 1:
        raise not_covered("this chat template")
    return list(map(_in_go, pieces))


def modelfile(file_name: str, tokenizer: Any, chat: ChatSettings) -> str:
    roles = ("system", "user", "assistant", "user")
    opening, after_system, after_user, after_reply, last = _between_messages(
        tokenizer, chat.template, *roles
    )
    no_system = _between_messages(tokenizer, chat.template, "user")[0]
    system = []
    if chat.system_prompt and '"""' not in chat.system_prompt:  # or the template has it
        system = [f'SYSTEM """{chat.system_prompt}"""']
    template = (
        "{{ if .System }}" + opening + "{{ .System }}" + after_system,
        "{{ else }}" + no_system + "{{ end }}{{ range $i, $_ := .Messages }}",
        '{{ if eq .Role "user" }}{{ .Content }}{{ if eq (len (slice $.Messages $i)) 1 }}' + last,
        "{{ else }}" + after_user + '{{ end }}{{ else if eq .Role "assistant" }}{{ .Content }}',
        after_reply + "{{ end }}{{ end }}",
    )
    lines = [
        f'FROM "./{file_name}"' if " " in file_name else f"FROM ./{file_name}",
        f'TEMPLATE """{"".join(template)}"""',
        *system,
        *(f'PARAMETER stop "{stop}"' for stop in chat.stops),
        "# Greedy and with no penalty, as the model was evaluated. Ollama's own defaults differ.",
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
    ]
    if chat.max_new_tokens:
        lines.append(f"PARAMETER num_predict {chat.max_new_tokens}")
    return "\n".join(lines) + "\n"
