"""The fast sampler: `generate()`'s distribution, from far less work.

It keeps one row of the batch for each different text that is still being written. Completions of
a prompt start as one row, and part only when they draw different tokens. A finished one gives up
its row. So the prompt is read once, and no work goes on padding or repeats.

It draws by inverse CDF. `torch.multinomial` makes a random number for every token in the
vocabulary, but one is enough: lay the probabilities end to end, and see where the number lands.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from course_utils.errors import CourseError
from course_utils.models.fast.decoder import Decoder, Tape
from course_utils.models.fast.readers import DecoderReader, EarlierTurns, ModelReader

Score = list[float]  # a token's log-probability, and the entropy where it was drawn


def _require_finite(values: torch.Tensor) -> None:
    if not values.isfinite().all():
        raise CourseError(
            "The model's logits hold inf or nan, so no token can be drawn. Its weights are spoilt, "
            "or they overflow in this precision."
        )


@dataclass(frozen=True)
class Drawing:
    """How the next token is chosen. A temperature of 0 is greedy."""

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float | None = None

    def _filtered(self, logits: torch.Tensor) -> torch.Tensor:
        if self.top_k:
            logits = TopKLogitsWarper(self.top_k)(None, logits)
        if self.top_p < 1:
            logits = TopPLogitsWarper(self.top_p)(None, logits)
        if self.min_p:
            logits = MinPLogitsWarper(self.min_p)(None, logits)
        return logits

    def draw(self, logits: torch.Tensor, rows: list[int]) -> tuple[list[int], list[Score]]:
        """One token from `logits[row]` for each of `rows`, and its score. Spoils `logits`.

        Scores are TRL's: after temperature, before top-k and top-p.
        """
        if self.temperature == 0:
            highest, tokens = logits.max(-1)
            _require_finite(highest)
            return tokens[rows].tolist(), [[0.0, 0.0]] * len(rows)
        # In place where possible: a fresh vocabulary-sized tensor costs more than the arithmetic.
        logits = logits.float().div_(self.temperature)
        logits -= logits.amax(-1, keepdim=True)
        weights = logits.exp()
        total = weights.sum(-1)
        entropy = total.log() - torch.stack(list(map(torch.dot, weights, logits))) / total
        if (filtered := self._filtered(logits)) is not logits:
            weights = filtered.exp()
        cdf = weights.cumsum_(-1)
        _require_finite(cdf[:, -1])
        # In (0, 1], so that the search never stops at a token of probability zero.
        uniform = 1 - torch.rand(len(rows), device=logits.device)
        targets = zip(rows, uniform * cdf[rows, -1], strict=True)
        tokens = torch.stack([torch.searchsorted(cdf[row], x) for row, x in targets])
        log_probs = logits[rows, tokens] - total[rows].log()
        return tokens.tolist(), torch.stack([log_probs, entropy[rows]], dim=1).tolist()


def assign_rows(parents: list[int]) -> list[int]:
    """An order for branches that leaves as many as possible in the row their parent had."""
    staying: dict[int, int] = {}
    moving = []
    for branch, parent in enumerate(parents):
        if parent < len(parents) and parent not in staying:
            staying[parent] = branch
        else:
            moving.append(branch)
    return [staying[row] if row in staying else moving.pop() for row in range(len(parents))]


@dataclass
class Sample:
    tokens: list[int] = field(default_factory=list)  # the end token included, if it came
    scores: list[Score] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)  # on the tape, for each token that was read


@torch.inference_mode()
def sample(
    model: Any,
    prompts: Sequence[Sequence[int]],
    *,
    max_new_tokens: int,
    end_token_ids: Collection[int],
    drawing: Drawing,
    tape: Tape | None = None,
    turns: EarlierTurns | None = None,
) -> list[Sample]:
    """One completion for each prompt, from a `Decoder` or a model that `coverage` allows.

    A decoder uses what `turns` holds from the call before, and refills it for the next.
    """
    row_of_prompt = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
    row_of_sample = {index: row_of_prompt[tuple(prompt)] for index, prompt in enumerate(prompts)}
    work = (list(row_of_prompt), len(prompts), max_new_tokens)
    is_decoder = isinstance(model, Decoder)
    reader = DecoderReader(model, *work, tape, turns) if is_decoder else ModelReader(model, *work)
    samples, logits = [Sample() for _ in prompts], reader.read_prompts()
    if turns:
        turns.clear()

    for length in range(1, max_new_tokens + 1):
        branches: dict[tuple[int, int], list[int]] = {}  # (row, token) -> who drew it there
        with torch.autocast(logits.device.type, enabled=False):
            drawn = drawing.draw(logits, list(row_of_sample.values()))
        for (index, row), token, score in zip(row_of_sample.items(), *drawn, strict=True):
            samples[index].tokens.append(token)
            samples[index].scores.append(score)
            samples[index].slots += reader.slots[row]
            if token not in end_token_ids:
                branches.setdefault((row, token), []).append(index)
            elif is_decoder and turns is not None:
                read = (*prompts[index], *samples[index].tokens[:-1])
                turns[read] = reader.cache.last(row, len(read))
        if not branches or length == max_new_tokens:
            break

        unordered = list(branches)
        ordered = [unordered[branch] for branch in assign_rows([row for row, _ in unordered])]
        logits = reader.read_next([row for row, _ in ordered], [token for _, token in ordered])
        row_of_sample = {i: row for row, branch in enumerate(ordered) for i in branches[branch]}
    for prompt, each in zip(prompts, samples, strict=True):
        if len(each.slots) < len(prompt) + len(each.tokens) - 1:  # the tape filled up first
            each.slots = []
    return samples
