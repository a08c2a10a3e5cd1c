"""`gguf`: check what is cheap to check, and then write the file and its Modelfile."""

import re
from contextlib import closing
from pathlib import Path
from typing import Any

from course_utils._files import require_writable, whole_file
from course_utils.errors import CourseError, require_one_of
from course_utils.evaluation.wording import short_name
from course_utils.export.merging import require_trained_base
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import ModelSource, find_model

QUANTISATIONS = ("f16", "q8_0", "q4_0")


def modelfile_of(file: Path) -> Path:
    """`Modelfile` beside it, or `NAME.Modelfile` if that one is another model's."""
    usual, own = file.with_name("Modelfile"), file.with_suffix(".Modelfile")
    if not usual.exists():
        return own if own.exists() else usual
    names_it = rf'(?m)^FROM "?\./{re.escape(file.name)}"?$'
    is_its = usual.is_file() and re.search(names_it, usual.read_text("utf-8", errors="replace"))
    return usual if is_its else own


def _require_free(file: Path, overwrite: bool) -> None:
    if file.suffix.lower() != ".gguf" or file.is_dir() or re.search(r'["\n]', file.name):
        raise CourseError(f"The output cannot be {file}. Give a plain name that ends in .gguf.")
    require_writable(file.parent, "--output")
    for path in (file, modelfile_of(file)):
        if path.exists() and not overwrite:
            raise CourseError(f"{path} already exists. Choose another --output, or --overwrite.")


def _write(source: ModelSource, tokenizer: Any, file: Path, quantise: str) -> None:
    from gguf import GGUFWriter

    from course_utils.export.gguf_files import prompts, vocabulary, weights
    from course_utils.export.routes import whole_model
    from course_utils.models.loading import end_token_ids

    model, profile = whole_model(source), source.profile
    ends = end_token_ids(model, tokenizer)
    options = (profile and profile.grpo.get("chat_template_kwargs")) or {}
    asking = prompts.Asking(
        system_prompt=(profile and profile.system_prompt) or "",
        template=prompts.chat_template(tokenizer, options),
        stops=[tokenizer.decode([end]) for end in ends],
        max_new_tokens=max(profile.eval_max_new_tokens, profile.max_new_tokens) if profile else 0,
    )
    with whole_file(modelfile_of(file)) as text_draft, whole_file(file) as draft:
        text = prompts.modelfile(file.name, tokenizer, asking)
        text_draft.write_text(text, encoding="utf-8", newline="\n")
        writer = GGUFWriter(draft, weights.architecture_name(model.config))
        writer.add_name(short_name(profile.model_name if profile else source.weights))
        writer.add_chat_template(asking.template)
        writer.add_sampling_temp(0.0)
        writer.add_sampling_penalty_repeat(1.0)
        weights.add_shape(writer, model.config)
        vocabulary.add_vocabulary(writer, tokenizer, model.config.vocab_size, ends)
        weights.add_weights(writer, model, quantise)
        with closing(writer):
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()


def gguf(
    model: str | Path, output: str | Path, *, quantise: str = "f16", overwrite: bool = False
) -> Path:
    """Write a run, an adapter or a model as one file for llama.cpp, and a Modelfile for Ollama.

    `quantise` is f16, q8_0 or q4_0. An adapter is merged in fp32 first, so it is rounded once.
    """
    require_one_of("quantisation", quantise := quantise.lower(), QUANTISATIONS)
    _require_free(file := Path(output).expanduser(), overwrite)
    source = find_model(model)
    quiet_libraries()
    from transformers import AutoConfig

    from course_utils.export.gguf_files import vocabulary, weights
    from course_utils.models.loading import load_tokenizer, reporting_failure

    with reporting_failure(source.weights):
        config = AutoConfig.from_pretrained(source.weights, trust_remote_code=False)
    weights.require_covered(config)
    vocabulary.splitter_name(tokenizer := load_tokenizer(source))
    require_trained_base(source)
    _write(source, tokenizer, file, quantise)
    return file
