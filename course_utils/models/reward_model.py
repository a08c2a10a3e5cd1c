"""Any sequence classifier as a reward function."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from course_utils.data import chat_prompt
from course_utils.errors import CourseError
from course_utils.models.libraries import quiet_libraries
from course_utils.models.loader import DTYPES, precision_to_run, reporting_failure
from course_utils.models.sources import find_model
from course_utils.profiles.hardware import resolve_device
from course_utils.rewards import Rubric, Tags
from course_utils.rewards.completions import Completion, completion_text
from course_utils.rewards.rubric import Reward
from course_utils.tasks.recipe import Recipe

_BATCH_SIZE = 16


def label_index(name: str | Path, labels: dict[int, str], wanted: str | None) -> int | None:
    """Return the index of the label to reward.

    It is None for a model with one output, which is the score itself.
    """
    if len(labels) == 1:
        return None
    for index, label in labels.items():
        if label.casefold() == (wanted or "").casefold():
            return index
    if wanted is None and len(labels) == 2 and labels[1].casefold() in ("positive", "label_1"):
        return 1
    raise CourseError(
        f"{name} has the labels {', '.join(list(labels.values())[:10])}. "
        "Choose the one to reward with --reward-model-label."
    )


def _load(name: str | Path, device: str) -> tuple[Any, Any]:
    if (source := find_model(name)).adapter:
        raise CourseError(f"{name} is an adapter. Merge it into its classifier, and give that.")
    dtype = DTYPES[precision_to_run(source, device)]
    with reporting_failure(name):
        tokenizer = AutoTokenizer.from_pretrained(source.weights, trust_remote_code=False)
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            source.weights, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
    if loading["missing_keys"]:  # Transformers would fill them at random, with only a warning
        raise CourseError(
            f"{name} has no trained classification head, so its scores would be noise. "
            "Give a sequence classifier, or make one with train_reward_model."
        )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side, tokenizer.truncation_side = "right", "left"  # the reply comes last
    model.config.pad_token_id = tokenizer.pad_token_id
    return model.to(device).eval(), tokenizer


def load_reward_model(
    name: str | Path, *, label: str | None = None, device: str = "auto"
) -> Reward:
    """A classifier, by Hub id or folder, as a reward function with TRL's signature.

    One with a single output reads the prompt and the completion, and that output is the reward.
    One with several labels reads the completion alone, and the reward is the log-odds of `label`.
    """
    quiet_libraries()
    model, tokenizer = _load(name, resolve_device(device))
    index = label_index(name, model.config.id2label, label)
    positions = getattr(model.config, "max_position_embeddings", None) or 4096
    limit = min(tokenizer.model_max_length, positions)

    def encode(prompts: Sequence[Any], texts: list[str]) -> Any:
        options = {"padding": True, "truncation": True, "max_length": limit, "return_tensors": "pt"}
        if index is not None:
            return tokenizer([text or " " for text in texts], **options)
        if tokenizer.chat_template is None:
            return tokenizer([completion_text(prompt) for prompt in prompts], texts, **options)
        chats = [
            [*(chat_prompt(p) if isinstance(p, str) else p), _reply(text)]
            for p, text in zip(prompts, texts, strict=True)
        ]
        return tokenizer.apply_chat_template(chats, **options)

    def reward_model(prompts: Sequence[Any], completions: Sequence[Completion], **_: Any) -> Any:
        texts, scores = [completion_text(completion) for completion in completions], []
        for start in range(0, len(texts), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            with torch.inference_mode():
                logits = model(**encode(prompts[batch], texts[batch]).to(model.device)).logits
            scores += _score(logits.float(), index).tolist()
        return scores

    return reward_model


def _reply(text: str) -> dict[str, str]:
    return {"role": "assistant", "content": text}


def _score(logits: torch.Tensor, index: int | None) -> torch.Tensor:
    if index is None:
        return logits[:, 0]
    others = [column for column in range(logits.shape[1]) if column != index]
    return logits[:, index] - logits[:, others].logsumexp(dim=1)


def rubric_of(recipe: Recipe, end_token_ids: Collection[int], tags: Tags) -> Rubric:
    """Build the recipe's rewards, and after them its reward model, if it has one."""
    profile, judge = recipe.profile, None
    if name := profile.reward_model:
        judge = load_reward_model(name, label=profile.reward_model_label, device=profile.device)
    return recipe.task.rubric(
        end_token_ids, reward_model=judge, tags=tags, target_length=profile.target_length
    )
