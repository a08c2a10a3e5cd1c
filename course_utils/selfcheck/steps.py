"""One real training step on random weights of a real model's shape, and what it gave."""

import gc
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from accelerate import Accelerator
from transformers import AutoConfig, AutoModelForCausalLM, PrinterCallback, TrainerCallback

from course_utils.lessons.measuring import never_tied
from course_utils.models.tiny import train_tokenizer
from course_utils.profiles import Profile, hardware, load_profile
from course_utils.tasks import Task
from course_utils.training import trl_hooks
from course_utils.training.builder import build_trainer

_FIELDS = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
_FIELDS += ["num_attention_heads", "num_key_value_heads"]
SHAPES = {  # from each model's config.json
    "SmolLM2-135M": ("llama", (49152, 576, 1536, 30, 9, 3)),
    "Qwen2.5-0.5B": ("qwen2", (151936, 896, 4864, 24, 14, 2)),
}
Completions = list[list[int]]


def save_random_model(place: Path, kind: str, sizes: Sequence[int], **settings: Any) -> None:
    """`sizes` are as in SHAPES, and `settings` override the model's config."""
    tokenizer = train_tokenizer(["What is 2 plus 3?"])
    given = dict(zip(_FIELDS, sizes, strict=True)) | {"tie_word_embeddings": True} | settings
    config = AutoConfig.for_model(
        kind, **given, eos_token_id=tokenizer.eos_token_id, bos_token_id=None
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(place)
    tokenizer.save_pretrained(place)


def random_model(shape: str, folder: Path, layers: int | None = None) -> Profile:
    """The `cpu` profile's recipe, for a model of this shape that is saved under `folder`."""
    if not (place := folder / f"{shape}-{layers}").exists():
        kind, sizes = SHAPES[shape]
        save_random_model(place, kind, sizes, **{"num_hidden_layers": layers} if layers else {})
    return load_profile("cpu", model_name=place, max_steps=1, max_grad_norm=0)


@contextmanager
def fp16_on_a_cpu() -> Iterator[None]:
    """Accelerate gives only a GPU a loss scaler. PyTorch has one for a CPU too, so we add that."""
    build = Accelerator.__init__

    def with_scaler(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        if self.mixed_precision == "fp16" and self.device.type == "cpu":
            self.native_amp, self.scaler = True, torch.amp.GradScaler("cpu")

    with (
        patch.object(Accelerator, "__init__", with_scaler),
        patch.object(hardware, "usable_precision", lambda precision, _: precision),
    ):
        yield


@dataclass(frozen=True)
class Step:
    completions: Completions
    gradient: torch.Tensor
    has_moved: bool
    seconds: float
    loss_scale: float | None
    fallbacks: dict[str, str]

    def error_from(self, other: "Step") -> float:
        return ((self.gradient - other.gradient).norm() / other.gradient.norm()).item()


def _flat(tensors: Any) -> torch.Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).float().cpu()


def one_step(profile: Profile, folder: Path, completions: Completions | None = None) -> Step:
    """It always samples, so that the time is a whole step's, but it learns from any given."""
    task = Task([f"What is {n} plus 3?" for n in range(profile.batch_size)], rewards=never_tied)
    trainer = build_trainer(
        profile.replace(grpo={"save_strategy": "no"}), task, task.load(), [], folder
    )
    weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
    seen: dict[str, Any] = {"before": _flat(weights)}

    def sample(original: Any, *arguments: Any) -> Any:
        drawn, *others = original(*arguments)
        return seen.setdefault("completions", completions or drawn), *others

    class Notes(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            seen["started"] = time.perf_counter()

        def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
            seen["gradient"] = _flat(weight.grad for weight in weights)
            seen["seconds"] = time.perf_counter() - seen["started"]

    trl_hooks.ONE_TURN.wrap(trainer, sample)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Notes())
    scale = trainer.accelerator.scaler and trainer.accelerator.scaler.get_scale()
    trainer.train()
    has_moved, fallbacks = not _flat(weights).equal(seen["before"]), vars(trainer).get("fallbacks")
    del trainer
    gc.collect()
    return Step(
        seen["completions"], seen["gradient"], has_moved, seen["seconds"], scale, fallbacks or {}
    )
