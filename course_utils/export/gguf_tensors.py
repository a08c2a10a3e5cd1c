"""What a GGUF file holds of the model: its vocabulary, its shape and its weights."""

import json
from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np
import torch

from course_utils.errors import CourseError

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

_Type = gguf.GGMLQuantizationType
_Arch = gguf.MODEL_ARCH
_ARCHITECTURES = {
    "llama": _Arch.LLAMA,
    "granite": _Arch.GRANITE,
    "granitemoehybrid": _Arch.GRANITE,  # with no Mamba layers and no experts, it is a plain Granite
    "qwen2": _Arch.QWEN2,
    "qwen3": _Arch.QWEN3,
}
_LIKE_LLAMA = (_Arch.LLAMA, _Arch.GRANITE)
_TOUCH_EVERY_LOGIT = ("token_embd.weight", "output.weight")


def not_covered(what: Any) -> CourseError:
    return CourseError(
        "`gguf` covers Llama, Granite, Qwen2 and Qwen3 models with byte-level tokenizers, and not "
        f"{what}. Run `grpo-course merge`, and give its folder to llama.cpp's "
        "convert_hf_to_gguf.py."
    )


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
    """Whether the tokenizer puts a space before each stretch of ordinary text.

    llama.cpp cannot, so the chat template has to.
    """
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


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def architecture_name(config: Any) -> str:
    """What llama.cpp calls this kind of model."""
    return gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[config.model_type]]


def require_covered(config: Any) -> None:
    """Refuse a model that llama.cpp would run differently from the file that we would write."""
    if (architecture := _ARCHITECTURES.get(config.model_type)) is None:
        raise not_covered(f"the architecture {config.model_type}")
    if config.model_type == "granitemoehybrid":
        if set(config.layer_types) != {"full_attention"}:
            raise not_covered("a Granite with Mamba layers")
        if config.num_local_experts:
            raise not_covered("a Granite with experts")
        if config.position_embedding_type != "rope":
            raise not_covered("a Granite without rotary positions")
    if config.hidden_act != "silu":
        raise not_covered(f"the activation {config.hidden_act}")
    if getattr(config, "use_sliding_window", False):
        raise not_covered("a sliding window")
    scalings = ("default", "linear", "llama3") if architecture in _LIKE_LLAMA else ("default",)
    if (rope := config.rope_parameters["rope_type"]) not in scalings:
        raise not_covered(f"{rope} position scaling")
    heads_fill_the_width = _head_size(config) * config.num_attention_heads == config.hidden_size
    if architecture == _Arch.QWEN2 and not heads_fill_the_width:
        raise not_covered("heads of this size")
    if architecture == _Arch.QWEN3 and config.attention_bias:
        raise not_covered("a Qwen3 with biases")


def add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(
        getattr(config, "shared_intermediate_size", config.intermediate_size)
    )
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    size = _head_size(config)
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_rope_dimension_count(size)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if _ARCHITECTURES[config.model_type] == _Arch.GRANITE:
        writer.add_embedding_scale(float(config.embedding_multiplier))
        writer.add_attention_scale(float(config.attention_multiplier))
        writer.add_residual_scale(float(config.residual_multiplier))
        writer.add_logit_scale(float(config.logits_scaling))


def _in_pairs(weight: torch.Tensor, head_size: int) -> torch.Tensor:
    """Reorder each head so that the numbers which are rotated together are neighbours.

    Transformers rotates number i of a head with i + half. llama.cpp's Llama takes neighbours.
    """
    halves = weight.reshape(-1, 2, head_size // 2, *weight.shape[1:])
    return halves.transpose(1, 2).reshape(weight.shape)


def _parameters(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the weights under a Llama's names. A tied output layer is left out, as it should be."""
    for name, weight in model.named_parameters():
        if "shared_mlp.input_linear" in name:  # Granite 4 stacks two layers in one
            gate, up = weight.data.chunk(2)
            yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
            yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight.data


def _tensors(model: Any) -> Iterator[tuple[str, torch.Tensor]]:
    config, size = model.config, _head_size(model.config)
    architecture = _ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, weight in _parameters(model):
        if architecture in _LIKE_LLAMA and (".q_proj." in name or ".k_proj." in name):
            weight = _in_pairs(weight, size)
        if (theirs := names.get_name(name, try_suffixes=(".weight", ".bias"))) is None:
            raise not_covered(f"a model with the weights {name}")
        yield theirs, weight
    if config.rope_parameters["rope_type"] != "default":
        unscaled = config.rope_parameters["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        yield "rope_freqs.weight", unscaled / model.model.rotary_emb.inv_freq


def _stored_as(name: str, shape: torch.Size, asked: _Type) -> _Type:
    if len(shape) == 1:
        return _Type.F32
    if shape[-1] % gguf.GGML_QUANT_SIZES[asked][0]:
        return _Type.F16
    return _Type.Q8_0 if asked == _Type.Q4_0 and name in _TOUCH_EVERY_LOGIT else asked


def add_weights(writer: gguf.GGUFWriter, model: Any, quantise: str) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantise.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for name, weight in _tensors(model):
        if not weight.half().isfinite().all():
            raise CourseError(
                f"The weights of {name} are not finite in 16 bits, so nothing was saved. If "
                "training diverged, export an earlier checkpoint."
            )
        kind = _stored_as(name, weight.shape, getattr(_Type, quantise.upper()))
        values = np.ascontiguousarray(weight.float().numpy())
        writer.add_tensor(name, gguf.quants.quantize(values, kind), raw_dtype=kind)
