"""The files beside an export's weights: its tokenizer, and settings that older readers need.

Transformers 5 moved some settings, and older readers take wrong defaults without a word. So a
merged model has each in both places. Ollama and Transformers 4 read the old ones.
"""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

from course_utils._files import write_json
from course_utils.models.loader import load_tokenizer
from course_utils.models.sources import ModelSource
from course_utils.models.tool_chat import allow_tool_calls
from course_utils.runs.folder import read_record

_SENTENCEPIECE = "tokenizer.model"


def was_trained_with_tools(source: ModelSource, tokenizer: Any) -> bool:
    """Tell from its files whether the model's run had tools. No code of the task is run."""
    if source.trained_with is None:
        return False
    config = read_record(source.trained_with)["grpo_config"]
    reads_calls = getattr(tokenizer, "response_template", None)
    return bool(reads_calls or config.get("max_tool_calling_iterations"))


def trained_tokenizer(source: ModelSource) -> Any:
    """Load the tokenizer, with its run's tool calls even if the adapter came without one."""
    tokenizer = load_tokenizer(source)
    return allow_tool_calls(tokenizer) if was_trained_with_tools(source, tokenizer) else tokenizer


def copy_sentencepiece_model(source: ModelSource, folder: Path) -> None:
    """Copy the base's `tokenizer.model`, which Transformers drops, for llama.cpp's converter."""
    described = folder / "tokenizer.json"
    if not (
        described.exists() and json.loads(described.read_bytes())["model"].get("byte_fallback")
    ):
        return
    original = source.profile.model_name if source.profile else source.weights
    for base in dict.fromkeys([source.weights, original]):
        with suppress(OSError, errors.HFValidationError, errors.EntryNotFoundError):
            if Path(base).exists():
                file = Path(base, _SENTENCEPIECE).resolve(strict=True)
            else:
                file = Path(hf_hub_download(base, _SENTENCEPIECE))
            break
    else:
        return  # not every model has one
    shutil.copyfile(file, folder / _SENTENCEPIECE)


def _with_old_model_settings(config: dict[str, Any]) -> dict[str, Any]:
    old = {"torch_dtype": config["dtype"]} if "dtype" in config else {}
    if "rope_theta" in (rope := dict(config.get("rope_parameters") or {})):
        old["rope_theta"] = rope.pop("rope_theta")
        if "partial_rotary_factor" in rope:
            old["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
        if rope.get("rope_type", "default") != "default":
            old["rope_scaling"] = rope
    return old | config


def _with_old_tokenizer_settings(config: dict[str, Any], template: Any) -> dict[str, Any]:
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = "PreTrainedTokenizerFast"  # a name that both versions know
    if isinstance(config.get("extra_special_tokens"), list):  # version 4 wants a dictionary there
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if isinstance(template, dict):
        template = [{"name": name, "template": text} for name, text in template.items()]
    return config | {"chat_template": template}


def add_old_layout(folder: Path, chat_template: Any) -> None:
    model, tokenizer = folder / "config.json", folder / "tokenizer_config.json"
    write_json(model, _with_old_model_settings(json.loads(model.read_bytes())))
    settings = json.loads(tokenizer.read_bytes())
    if (described := folder / "tokenizer.json").exists():  # version 4 would reset this to False
        splitter = json.loads(described.read_bytes())["pre_tokenizer"] or {}
        if splitter.get("add_prefix_space"):
            settings["add_prefix_space"] = True
    write_json(tokenizer, _with_old_tokenizer_settings(settings, chat_template))
