"""Granite and Qwen3 with small random weights, and tokenizers that split text as theirs do."""

from pathlib import Path

import torch
import trl
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from course_utils.data import word_problems

_SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
_GRANITE = {"embedding_multiplier": 3, "attention_multiplier": 0.9, "residual_multiplier": 0.6}
_GRANITE |= {"logits_scaling": 0.5}
_GRANITE_4 = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "num_experts_per_tok": 0}
_GRANITE_4 |= {"position_embedding_type": "rope", "shared_intermediate_size": 96}
_GRANITE_4 |= {"mamba_n_heads": 8}
_FAMILIES = {  # the type of model, its settings, and how many digits a token may have
    "granite": ("granite", _GRANITE | {"tie_word_embeddings": True}, "{1,3}"),
    "granite-4": ("granitemoehybrid", _GRANITE | _GRANITE_4, "{1,3}"),
    "qwen3": ("qwen3", {"head_dim": 16}, ""),
}


def published_template(name):
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def _tokenizer(digits, template):
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(words), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1024,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([each.question for each in word_problems("test")], trainer)
    ends = {"bos_token": "<|endoftext|>", "pad_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **ends)


def save_family(name, template="qwen3"):
    """Save a model in the folder `small`, and return it and its tokenizer as they load."""
    model_type, settings, digits = _FAMILIES[name]
    tokenizer = _tokenizer(digits, published_template(template))
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 0, "eos_token_id": 2}
    config = AutoConfig.for_model(model_type, initializer_range=0.1, **tokens, **_SIZES, **settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config)
    for parameter_name, parameter in model.named_parameters():
        if parameter_name.endswith("norm.weight"):  # they start at one, which would hide a mix-up
            torch.nn.init.normal_(parameter, mean=1, std=0.3)
    model.save_pretrained("small")
    tokenizer.save_pretrained("small")
    return AutoModelForCausalLM.from_pretrained("small"), AutoTokenizer.from_pretrained("small")
