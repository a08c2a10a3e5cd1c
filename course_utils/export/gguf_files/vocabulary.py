"""The tokenizer, described so that llama.cpp cuts a text into the very same tokens."""

import json
from typing import Any

import gguf

from course_utils.export.gguf_files import not_covered

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp knows each way of splitting a text into words by a name. We go by what the loaded
# tokenizer does, since that is what the model was trained with here.
_SPLITTERS = {
    ("words as in GPT-2",): "gpt-2",
    ("each digit", "words as in GPT-2"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"), "bytes"): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"), "bytes"): "dbrx",  # Granite 4's
}


def _description(tokenizer: Any) -> dict[str, Any]:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise not_covered("this tokenizer")
    return json.loads(tokenizer.backend_tokenizer.to_str())


def _stages(description: dict[str, Any]) -> list[dict[str, Any]]:
    splitter = description["pre_tokenizer"] or {}
    return splitter.get("pretokenizers", [splitter])


def _what_it_does(stage: dict[str, Any]) -> str | None:
    if stage.get("type") == "ByteLevel":
        return "words as in GPT-2" if stage["use_regex"] else "bytes"
    return "each digit" if stage.get("individual_digits") else stage.get("pattern", {}).get("Regex")


def splitter_name(tokenizer: Any) -> str:
    description = _description(tokenizer)
    stages: Any = tuple(map(_what_it_does, _stages(description)))
    if description["model"]["type"] != "BPE" or stages not in _SPLITTERS:
        raise not_covered("this tokenizer")
    if not description["model"].get("ignore_merges"):
        return _SPLITTERS[stages]
    # A word that is in the vocabulary is then taken whole, which llama.cpp does only for Llama 3.
    if _SPLITTERS[stages] != "dbrx":
        raise not_covered("this tokenizer")
    return "llama-bpe"


def adds_a_space(tokenizer: Any) -> bool:
    """Before each stretch of ordinary text. llama.cpp cannot, so the chat template has to."""
    return any(stage.get("add_prefix_space") for stage in _stages(_description(tokenizer)))


def adds_start_token(tokenizer: Any) -> bool:
    """Whether a chat begins with the start token that plain text gets too."""
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}])["input_ids"]
    return tokenizer.encode("Hi")[0] == chat[0] == tokenizer.bos_token_id


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: Any, size: int, ends: list[int]) -> None:
    texts = {number: text for text, number in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(texts, gguf.TokenType.NORMAL)
    for number, added in tokenizer.added_tokens_decoder.items():
        kinds[number] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter_name(tokenizer))
    writer.add_token_list([texts.get(number, f"[PAD{number}]") for number in range(size)])
    writer.add_token_types([kinds.get(number, gguf.TokenType.UNUSED) for number in range(size)])
    writer.add_token_merges(list(map(" ".join, _description(tokenizer)["model"]["merges"])))
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, number in zip(places, ends, strict=False):
        add(number)
    # With none given, llama.cpp would take an ordinary token for the start token.
    writer.add_bos_token_id(ends[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_add_bos_token(adds_start_token(tokenizer))
    writer.add_add_eos_token(False)
