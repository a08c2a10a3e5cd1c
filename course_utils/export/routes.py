"""The three sets of weights that an adapter can be added to, and the check of what was saved."""

import shutil
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from course_utils.data import chat_prompt
from course_utils.export.older_readers import add_old_layout
from course_utils.export.record import Drift
from course_utils.export.tokenizer import copy_sentencepiece_model, trained_tokenizer
from course_utils.models import loading
from course_utils.models.sources import ModelSource
from course_utils.profiles import Profile
from course_utils.profiles.hardware import resolve_device

_PROBES = (
    ("Mia has 6 shells and finds 8 more. How many has she now?", "6 + 8 = 14"),
    ("A jar held 9 sweets, and 4 were eaten. How many are left?", "9 - 4 = 5"),
    ("There are 3 boxes with 4 pens in each. How many pens is that?", "3 * 4 = 12"),
    ("Share 8 cards equally among 2 friends. How many does each get?", "8 / 2 = 4"),
    ("What is the capital of France?", "The capital of France is Paris."),
    ("Summarise: the bus was late, so I walked, and got wet.", "A late bus meant a wet walk."),
)


@torch.no_grad()
def probe_logits(model: Any, tokenizer: Any, profile: Profile | None) -> torch.Tensor:
    """[token, vocabulary] in fp32: the prediction before each reply token, and after the last."""
    model.eval()
    system_prompt = (profile and profile.system_prompt) or ""
    options = (profile and profile.grpo.get("chat_template_kwargs")) or {}
    logits = []
    for question, reply in _PROBES:
        chat = chat_prompt(question, system_prompt)
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, **options)[
            "input_ids"
        ]
        ids = [*prompt, *tokenizer.encode(reply, add_special_tokens=False)]
        output = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False)
        logits.append(output.logits[0, len(prompt) - 1 :].float().cpu())
    return torch.cat(logits)


def drift_between(live: torch.Tensor, other: torch.Tensor) -> Drift:
    ours, theirs = live.double().log_softmax(-1), other.double().log_softmax(-1)
    return Drift(
        largest_logit_change=(live - other).abs().max().item(),
        kl=(ours.exp() * (ours - theirs)).sum(-1).mean().clamp(min=0).item(),
        same_top_token=(live.argmax(-1) == other.argmax(-1)).double().mean().item(),
    )


@dataclass(frozen=True)
class Plan:
    source: ModelSource
    route: str | None
    precision: str | None  # to save in; None leaves a full fine-tune as it is
    trained_in: str
    trained_in_4bit: bool


@dataclass(frozen=True)
class Saved:
    precision: str
    drift: Drift
    adapter_effect: Drift | None


def _device_for_4bit() -> str:
    return "cuda" if resolve_device("auto") == "cuda" else "cpu"


def _load(weights: str, plan: Plan, *, in_4bit: bool) -> Any:
    if not in_4bit:
        return loading.load_base(weights, "fp32", "cpu")  # round once, after the sum
    return loading.load_base(weights, plan.trained_in, _device_for_4bit(), in_4bit=True)


def _merged(plan: Plan, adapter: Path, tokenizer: Any) -> tuple[Any, torch.Tensor, Drift]:
    """The merged model, the live adapter's logits, and how much the adapter changes them."""
    weights = plan.source.weights
    live = loading.with_adapter(_load(weights, plan, in_4bit=plan.trained_in_4bit), adapter)
    logits = probe_logits(live, tokenizer, plan.source.profile)
    with live.disable_adapter():
        effect = drift_between(logits, probe_logits(live, tokenizer, plan.source.profile))
    if plan.route != ("4bit" if plan.trained_in_4bit else "original"):
        del live
        base = _load(weights, plan, in_4bit=plan.route != "original")
        if plan.route == "dequantised":
            base = base.dequantize().cpu().float()
        live = loading.with_adapter(base, adapter)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Merge lora module to 4-bit")  # the drift says how much
        return live.merge_and_unload(), logits, effect


def whole_model(source: ModelSource) -> Any:
    """In memory, as plain floats: the model that `merge` would save in fp32."""
    profile = source.profile
    in_4bit = bool(source.adapter and profile and profile.load_in_4bit)
    plan = Plan(source, None, None, profile.precision if profile else "fp32", in_4bit)
    model = _load(source.weights, plan, in_4bit=in_4bit)
    if getattr(model, "is_quantized", False):
        model = model.dequantize().cpu().float()
    if source.adapter:
        model = loading.with_adapter(model, source.adapter).merge_and_unload()
    return model


def _save(model: Any, tokenizer: Any, folder: Path) -> None:
    # TRL adds the chat template's end token in memory only, and training turns the cache off.
    ends, own = loading.end_token_ids(model, tokenizer), model.generation_config
    # The base model's sampling and penalties go, so that the export decodes as it was evaluated.
    model.generation_config = GenerationConfig(
        bos_token_id=own.bos_token_id,
        pad_token_id=own.pad_token_id,
        eos_token_id=ends if len(ends) > 1 else ends[0],
        max_length=own.max_length,
        max_new_tokens=own.max_new_tokens,
        do_sample=False,
        use_cache=True,
    )
    model.config.use_cache = True
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    add_old_layout(folder, tokenizer.chat_template)


def _write(plan: Plan, folder: Path) -> tuple[torch.Tensor, Drift | None]:
    source, tokenizer = plan.source, trained_tokenizer(plan.source)
    if source.adapter is None:
        model = loading.load_base(source.weights, "auto", "cpu")
        logits, effect = probe_logits(model, tokenizer, plan.source.profile), None
    else:
        model, logits, effect = _merged(plan, source.adapter, tokenizer)
    if plan.precision in loading.DTYPES:
        model = model.to(loading.DTYPES[plan.precision])
    elif plan.precision == "nf4" and plan.route != "4bit":
        # Transformers quantises only while it loads.
        model.save_pretrained(unquantised := folder / "unquantised")
        del model
        model = _load(str(unquantised), plan, in_4bit=True)
    _save(model, tokenizer, folder)
    copy_sentencepiece_model(source, folder)
    return logits, effect


def save_and_check(plan: Plan, folder: Path) -> Saved:
    """Write the model, then load it and its tokenizer from the disk, as a user will."""
    live_logits, effect = _write(plan, folder)
    shutil.rmtree(folder / "unquantised", ignore_errors=True)
    device = _device_for_4bit() if plan.precision == "nf4" else "cpu"
    saved = loading.load_base(str(folder), "auto", device)
    tokenizer = loading.load_tokenizer(ModelSource(str(folder)))
    drift = drift_between(live_logits, probe_logits(saved, tokenizer, plan.source.profile))
    names = {dtype: name for name, dtype in loading.DTYPES.items()}
    is_quantised = getattr(saved, "is_loaded_in_4bit", False)
    return Saved("nf4" if is_quantised else names[saved.dtype], drift, effect)
