"""Real architectures with random weights, small enough to train in a test."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_LLAMA_LIKE = {**_SIZES, "intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 8}
_GRANITE = _LLAMA_LIKE | {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.7,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}
_GRANITE_4 = _GRANITE | {
    "layer_types": ["attention"] * 2,
    "position_embedding_type": "rope",
    "shared_intermediate_size": 48,
    "mamba_n_heads": 4,
}
CONFIGS = {
    "llama": ("llama", _LLAMA_LIKE),
    "qwen2": ("qwen2", _LLAMA_LIKE),
    "qwen3": ("qwen3", _LLAMA_LIKE),
    "mistral": ("mistral", {**_LLAMA_LIKE, "sliding_window": None}),
    "gpt2": ("gpt2", _SIZES),
    # Wide enough for the matrix-product race to apply.
    "wide": (
        "llama",
        {**_LLAMA_LIKE, "hidden_size": 256, "intermediate_size": 512, "mlp_bias": True},
    ),
    "published": ("qwen2", {**_LLAMA_LIKE, "hidden_size": 320, "intermediate_size": 384}),
    "sliding": ("mistral", {**_LLAMA_LIKE, "sliding_window": 6}),
    "granite3": ("granite", _GRANITE),
    "granite": ("granitemoehybrid", {**_GRANITE_4, "num_local_experts": 0}),
    "experts": ("granitemoehybrid", {**_GRANITE_4, "num_local_experts": 2}),
    "smollm3": ("smollm3", {**_LLAMA_LIKE, "no_rope_layer_interval": 2}),
    "gpt_neox": ("gpt_neox", {**_SIZES, "intermediate_size": 64}),
}
DECODED = ["llama", "qwen2", "qwen3", "mistral", "granite", "granite3", "wide"]
COVERED = [*DECODED, "gpt2", "gpt_neox", "smollm3"]
NOT_COVERED = ["sliding", "experts"]


def small_model(name, tiny, **options):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    model_type, sizes = CONFIGS[name]
    config = AutoConfig.for_model(
        model_type,
        vocab_size=len(tokenizer),
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
        initializer_range=0.1,
        **sizes,
    )
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, **options)
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith("bias"):  # they start at zero, which would hide a lost one
            torch.nn.init.normal_(parameter, std=0.1)
        elif parameter_name.endswith("norm.weight"):  # and these at one
            torch.nn.init.normal_(parameter, mean=1, std=0.1)
    if name == "published":  # in bf16, as most models are
        for parameter in model.parameters():
            parameter.data = parameter.bfloat16().to(parameter.dtype)
    return model, tokenizer
