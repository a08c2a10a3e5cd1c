"""The tokenizer that an export carries, which must prompt the model as its run did."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

from course_utils.models.loading import load_tokenizer
from course_utils.models.sources import ModelSource
from course_utils.models.tool_template import allow_tool_calls
from course_utils.runs.folder import read_record

_SENTENCEPIECE = "tokenizer.model"


def was_trained_with_tools(source: ModelSource, tokenizer: Any) -> bool:
    """Tell from its files whether the model's run had tools. No code of the task is run."""
    if source.trained_with is None:
        return False
    config = read_record(source.trained_with).get("grpo_config", {})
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
