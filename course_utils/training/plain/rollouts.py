"""Sample and score: everything that happens before a gradient."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from course_utils.algorithm import completion_mask, sampling_probabilities, token_log_probs
from course_utils.data import Row
from course_utils.models.sampler import as_reply
from course_utils.rewards import Rubric
from course_utils.rewards.rubric import Reward
from course_utils.training.plain.settings import LoopSettings, end_tokens


@dataclass(frozen=True)
class Rollouts:
    prompt_ids: Tensor  # [B, P], padded on the left
    prompt_mask: Tensor  # [B, P]
    completion_ids: Tensor  # [B, T]
    mask: Tensor  # [B, T], 1 up to and including the first end token

    def __getitem__(self, rows: Tensor) -> "Rollouts":
        return replace(self, **{name: tensor[rows] for name, tensor in vars(self).items()})


def encode_prompts(tokenizer: Any, rows: list[Row]) -> tuple[Tensor, Tensor]:
    """Token ids and their mask, padded on the left so that every prompt ends in the last column."""
    encoded = [
        tokenizer(row["prompt"])
        if isinstance(row["prompt"], str)
        else tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)
        for row in rows
    ]
    ids = [torch.tensor(prompt["input_ids"]) for prompt in encoded]
    ones = [torch.ones_like(prompt) for prompt in ids]
    padded = partial(pad_sequence, batch_first=True, padding_side="left")
    return padded(ids), padded(ones)


def positions(attention_mask: Tensor) -> Tensor:
    """0, 1, 2, ... from each row's first real token."""
    return (attention_mask.cumsum(-1) - 1).clamp(min=0)


@torch.no_grad()
def sample(model: Any, tokenizer: Any, rows: list[Row], settings: LoopSettings) -> Rollouts:
    """One completion for each row, drawn a token at a time."""
    prompt_ids, prompt_mask = (x.to(model.device) for x in encode_prompts(tokenizer, rows))
    ends = torch.tensor(end_tokens(model, tokenizer), device=model.device)
    unread, attention_mask, cache, drawn = prompt_ids, prompt_mask, None, prompt_ids[:, :0]
    for _ in range(settings.max_new_tokens):
        output = model(
            input_ids=unread,
            attention_mask=attention_mask,
            position_ids=positions(attention_mask)[:, -unread.size(1) :],
            cache=cache,  # what the model has worked out about earlier tokens
            use_cache=True,
            logits_to_keep=1,
        )
        probabilities = sampling_probabilities(
            output.logits[:, -1], settings.temperature, settings.top_k, settings.top_p
        )
        unread, cache = torch.multinomial(probabilities, 1), output.cache
        drawn = torch.cat([drawn, unread], dim=1)
        attention_mask = torch.cat([attention_mask, torch.ones_like(unread)], dim=1)
        if torch.isin(drawn, ends).any(dim=1).all():
            break
    return Rollouts(prompt_ids, prompt_mask, drawn, completion_mask(drawn, ends.tolist()))


def score(rewards: dict[str, Reward], tokenizer: Any, rows: list[Row], batch: Rollouts) -> Tensor:
    """[B, functions]. Each function is called as TRL calls it, and None becomes NaN."""
    prompts, completions = (
        [row[kept == 1].tolist() for row, kept in zip(ids, mask, strict=True)]
        for ids, mask in ((batch.prompt_ids, batch.prompt_mask), (batch.completion_ids, batch.mask))
    )
    replies = [
        as_reply(tokenizer, row["prompt"], prompt, completion, [tokenizer.eos_token_id])
        for row, prompt, completion in zip(rows, prompts, completions, strict=True)
    ]
    scores = Rubric(rewards).score(rows, replies, about_the_run={}).values()
    numbers = [[torch.nan if value is None else value for value in each] for each in scores]
    return torch.tensor(numbers, device=batch.mask.device).T


def log_probs_of(model: Any, batch: Rollouts, temperature: float) -> Tensor:
    """[B, T]: how likely `model` finds each token of each completion."""
    input_ids = torch.cat([batch.prompt_ids, batch.completion_ids], dim=1)
    attention_mask = torch.cat([batch.prompt_mask, batch.mask], dim=1)
    length = batch.completion_ids.size(1)
    logits = model(
        input_ids=input_ids,
        attention_mask=attention_mask,
        position_ids=positions(attention_mask),
        logits_to_keep=length + 1,
        use_cache=False,
    ).logits
    predicting = logits[:, -length - 1 : -1]  # the logits at a position are about the next token
    return token_log_probs(predicting, batch.completion_ids, temperature) * batch.mask
