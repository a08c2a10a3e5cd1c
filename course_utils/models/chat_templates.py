"""Chat templates for a model that has none, or whose own does not suit, and thinking by default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError, did_you_mean, first_line
from course_utils.reading.text_files import read_text
from course_utils.rewards.completions import tags_in_use

_PLAIN = r"""
{%- for message in messages %}
  {%- if message.role == "system" %}{{- message.content ~ "\n\n" }}
  {%- elif message.role == "assistant" %}{{- "Assistant:\n" ~ message.content ~ eos_token ~ "\n" }}
  {%- else %}{{- (message.role | capitalize) ~ ": " ~ message.content ~ "\n\n" }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{- "Assistant:\n" }}{%- endif %}
""".strip()
_CHATML = r"""
{%- for message in messages %}
  {{- "<|im_start|>" ~ message.role ~ "\n" ~ message.content ~ "<|im_end|>\n" }}
{%- endfor %}
{%- if add_generation_prompt %}{{- "<|im_start|>assistant\n" }}{%- endif %}
""".strip()
NAMED_TEMPLATES = {"plain": _PLAIN, "chatml": _CHATML}
_QUESTION = [{"role": "user", "content": "What is two and two?"}]
LEAST_TOKENS_TO_THINK = 256


def template_text(name: str) -> str:
    """The Jinja source of a named template, or of the one in a file."""
    if name in NAMED_TEMPLATES:
        return NAMED_TEMPLATES[name]
    if not (path := Path(name).expanduser()).is_file():
        raise CourseError(
            f"There is no chat template '{name}'.{did_you_mean(name, NAMED_TEMPLATES)} Give "
            f"{', '.join(NAMED_TEMPLATES)}, or the path of a Jinja file."
        )
    return read_text(path, None).replace("\r\n", "\n")


def use_template(tokenizer: Any, template: str) -> None:
    """Give the tokenizer this chat template, if a question can be asked through it."""
    if template == _CHATML and "<|im_end|>" not in tokenizer.get_vocab():
        raise CourseError("This model has no <|im_end|> token. Use --chat-template plain.")
    if template == _PLAIN and tokenizer.bos_token_id in tokenizer.encode("")[:1]:
        template = "{{- bos_token }}" + template  # a base model expects it, and chats add none
    tokenizer.chat_template, tokenizer.response_template = template, None
    try:
        prompt = tokenizer.apply_chat_template(
            _QUESTION, tokenize=False, add_generation_prompt=True
        )
    except Exception as error:  # Jinja's own kinds, and whatever the template's expressions raise
        raise CourseError(f"The chat template does not work: {first_line(error)}") from error
    if _QUESTION[0]["content"] not in prompt:
        raise CourseError(
            "The chat template leaves the question out. It must loop over `messages`, and write "
            "the `content` of each."
        )


def require_room_to_think(tokenizer: Any, options: Mapping[str, Any], limit: float) -> None:
    """Refuse a token limit within which a model that thinks by default would never answer."""
    if limit >= LEAST_TOKENS_TO_THINK or "enable_thinking" in options:
        return
    how = {"tokenize": False, "add_generation_prompt": True, **options}
    usual = tokenizer.apply_chat_template(_QUESTION, **how)
    has_switch = usual != tokenizer.apply_chat_template(_QUESTION, enable_thinking=False, **how)
    if has_switch or tags_in_use(tokenizer, _QUESTION, options).prefilled:
        switch = """, or turn that off: --set 'chat_template_kwargs={"enable_thinking": false}'"""
        raise CourseError(
            f"This model thinks before it answers, and {limit} tokens would cut nearly every reply "
            f"off. Give --max-new-tokens, such as 1024{switch if has_switch else ''}."
        )
