"""What leaves this machine when a model does: its known files, with no local paths in them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from shutil import copyfile
from typing import Any

from course_utils.errors import CourseError
from course_utils.export.record import EXPORT
from course_utils.runs.folder import FINAL_MODEL, METRICS, QUESTIONS, RECORD, TRAINED_WITH

File = Path | bytes  # a file to copy as it is, or what to write in its place

HUB_TOKEN = re.compile(rb"\b(?:hf|api_org)_[A-Za-z0-9]{30,}|\bhf_(?:oauth|jwt)_[\w.-]{20,}")
_WEIGHTS = re.compile(r"(adapter_|pytorch_)?model(-\d+-of-\d+)?\.(safetensors|bin)")
_MAY_HOLD_PATHS = ("adapter_config.json", "config.json", "tokenizer_config.json", TRAINED_WITH)
_KNOWN = {
    *_MAY_HOLD_PATHS,
    EXPORT,
    METRICS,
    "README.md",
    "added_tokens.json",
    "chat_template.jinja",
    "generation_config.json",
    "merges.txt",
    "model.safetensors.index.json",
    "preprocessor_config.json",
    "processor_config.json",
    "pytorch_model.bin.index.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "spm.model",
    "tokenizer.json",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
}
_LICENCES = re.compile(r"(LICEN[CS]E|NOTICE|USE_POLICY)(\.md|\.txt)?")
_MORE_TEMPLATES = "additional_chat_templates"
_WHAT_THE_MODEL_READS = ("system_prompt", "prompt_template", "chat_template_kwargs")


@dataclass(frozen=True)
class Contents:
    folder: Path
    files: dict[str, File]  # by name within the folder
    left_out: list[str]


def size_of(file: File) -> int:
    return len(file) if isinstance(file, bytes) else file.stat().st_size


def write_files(files: Mapping[str, File], folder: Path) -> None:
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(file, bytes):
            (folder / name).write_bytes(file)
        else:
            copyfile(file, folder / name)


def require_no_token(files: Mapping[str, File], token: str | None = None) -> None:
    """Refuse text files that hold this token, or anything that looks like one of the Hub's."""
    for name, file in files.items():
        if name.endswith((".safetensors", ".bin", ".gguf")):
            continue
        content = file if isinstance(file, bytes) else file.read_bytes()
        if HUB_TOKEN.search(content) or (token and len(token) > 8 and token.encode() in content):
            raise CourseError(f"{name} holds a Hub token. Remove it first.")


def _without_paths(value: Any, shortened: dict[str, str], key: str = "") -> Any:
    """Cut each absolute path in some JSON down to `./NAME`, and note it in `shortened`."""
    if key in _WHAT_THE_MODEL_READS:
        return value
    if isinstance(value, dict):
        return {name: _without_paths(each, shortened, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_without_paths(each, shortened) for each in value]
    if isinstance(value, str) and "\n" not in value:
        for path in (PurePosixPath(value), PureWindowsPath(value)):
            if len(path.parts) > 1 and key == "output_dir":
                return path.name
            if len(path.parts) > 2 and path.is_absolute():
                # Without the dot, a folder called gpt2 would be taken for the model on the Hub.
                return shortened.setdefault(value, f"./{path.name}")
    return value


def _card_without_paths(file: Path, shortened: dict[str, str]) -> File:
    from huggingface_hub import ModelCard

    text = original = file.read_text(encoding="utf-8", errors="replace")
    for path in sorted(shortened, key=len, reverse=True):
        text = text.replace(path, shortened[path])
    try:
        card = ModelCard(text, ignore_metadata_errors=True)
    except Exception:  # the YAML parser has its own kinds; the Hub will say what is wrong
        return text.encode()
    # PEFT names a local base by its folder, and the Hub refuses such a card.
    base = card.data.get("base_model")
    tags = card.data.get("tags") or []
    if isinstance(base, str) and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", base):
        card.data["base_model"] = None
        card.data["tags"] = [tag for tag in tags if base not in tag]
        text = card.content.replace(base, Path(base).name)
    return file if text == original else text.encode()


def _for_sharing(paths: dict[str, Path]) -> dict[str, File]:
    files: dict[str, File] = dict(paths)
    shortened: dict[str, str] = {}
    for name in paths.keys() & _MAY_HOLD_PATHS:
        try:
            content = json.loads(paths[name].read_bytes())
        except ValueError:
            raise CourseError(f"{paths[name]} is damaged. Mend it, or export again.") from None
        if (shared := _without_paths(content, shortened)) != content:
            files[name] = (json.dumps(shared, indent=2) + "\n").encode()
    if "README.md" in paths:
        files["README.md"] = _card_without_paths(paths["README.md"], shortened)
    return files


def model_contents(model: str | Path, *, follow_links: bool = False) -> Contents:
    """Gather the files of a model, an adapter or a run's final model, ready to be shared."""
    folder = Path(model).expanduser()
    if (folder / RECORD).exists():
        folder = folder / FINAL_MODEL
    has_config = any((folder / name).is_file() for name in ("config.json", "adapter_config.json"))
    paths: dict[str, Path] = {}
    left_out = []
    entries = sorted(folder.iterdir()) if has_config else []
    for path in entries:
        name = path.name
        is_known = name in _KNOWN or _WEIGHTS.fullmatch(name) or _LICENCES.fullmatch(name)
        if name == _MORE_TEMPLATES and not path.is_symlink():
            templates = [t for t in path.glob("*.jinja") if follow_links or not t.is_symlink()]
            paths |= {f"{name}/{each.name}": each for each in templates}
        elif is_known and path.is_file() and (follow_links or not path.is_symlink()):
            paths[name] = path
        elif name != QUESTIONS:  # it stays here, since it could confirm a guess at private data
            left_out.append(name)
    if not any(map(_WEIGHTS.fullmatch, paths)):
        raise CourseError(
            f"{model} holds no model or adapter. Give a folder that `grpo-course merge` wrote, "
            "or a finished run."
        )
    return Contents(folder, _for_sharing(paths), left_out)
