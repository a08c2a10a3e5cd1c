"""Speed-up: scoring through a `Decoder`, with as little as possible worked out a second time.

The sampler has already found each token's log-probability. So while the weights are as they were,
the loss needs no forward pass at all. The backward pass then takes a pack at a time: it reads
the pack's activations from the sampler's tape, or if there was no room for a tape, it runs the
forward pass just then. Either way, logits exist for only a few tokens at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from course_utils.fast.decoder import Decoder, Tape, can_decode
from course_utils.fast.limits import LOGIT_TILE
from course_utils.fast.packing import Pack, TreeAttention
from course_utils.fast.projections import Gradients, Products
from course_utils.fast.sampler import Sample
from course_utils.fast.scoring import Rollout, Targets, packs_of
from course_utils.fast.workspace import Sampled, Workspace


def trainable_decoder(model: Any, products: Products) -> Decoder | None:
    """None unless a decoder can give every gradient that is wanted now."""
    trained = [name for name, weight in model.named_parameters() if weight.requires_grad]
    if not can_decode(model) or not all(".lora_A." in n or ".lora_B." in n for n in trained):
        return None
    return Decoder(model, products)


class _WithGradient(torch.autograd.Function):
    """Scores that are already known, joined to the weights by a function for their gradient."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, gradient: Callable[..., Any], *weights: Any) -> Any:
        ctx.gradient, ctx.weights = gradient, weights
        return scores.clone()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        found = ctx.gradient(grad[:, 0])
        del ctx.gradient  # and with it the activations
        return None, None, *(found[weight] for weight in ctx.weights)


@dataclass(frozen=True)
class _ScoredPack:
    pack: Pack
    targets: Targets
    scores: torch.Tensor
    samples: list[Sample]
    own_tape: Tape | None  # if the scores needed a forward pass


@dataclass(frozen=True)
class DirectScorer:
    """Gives what `Scorer` gives. The entropy has no gradient."""

    decoder: Decoder
    temperature: float
    space: Workspace
    sampled: Sampled = field(default_factory=dict)

    def score(self, rollouts: dict[int, Rollout], wrapper: Any = None) -> dict[int, torch.Tensor]:
        scores: dict[int, torch.Tensor] = {}
        for pack in packs_of(rollouts):
            scored = self._score_pack(pack, rollouts)
            gradients = partial(self._gradients, scored)
            joined = _WithGradient.apply(scored.scores, gradients, *self.decoder.weights)
            scores |= scored.targets.by_row(joined)
        return scores

    def _score_pack(self, pack: Pack, rollouts: dict[int, Rollout]) -> _ScoredPack:
        targets = Targets(pack, rollouts, torch.device("cpu"))
        samples = [self.sampled.get(tuple(rollouts[row].tokens), Sample()) for row in pack.paths]
        own_tape = None
        if [len(s.scores) for s in samples] == [rollouts[r].completion_length for r in pack.paths]:
            scores = torch.tensor([score for sample in samples for score in sample.scores])
        else:
            own_tape = self._borrow(pack) if torch.is_grad_enabled() else None
            scores = self._scores(self._forward(pack, own_tape), targets)
        return _ScoredPack(pack, targets, scores, samples, own_tape)

    def _gradients(self, scored: _ScoredPack, token_grads: torch.Tensor) -> Gradients:
        tape, slots = self._activations(scored)
        state_grads = self._state_gradients(tape, slots, scored.targets, token_grads)
        tree = (torch.tensor(scored.pack.positions), TreeAttention(scored.pack))
        found = self.decoder.backward(state_grads, *tree, tape, slots)
        if tape is not self.space.tape:
            self.space.spare_tapes.append(tape)
        return found

    def _borrow(self, pack: Pack) -> Tape:
        return self.space.borrowed_tape(self.decoder, len(pack.tokens))

    def _forward(self, pack: Pack, tape: Tape | None) -> torch.Tensor:
        tokens, positions = torch.tensor(pack.tokens), torch.tensor(pack.positions)
        attention = TreeAttention(pack)
        return self.decoder.forward(tokens, positions, lambda _, q, m: attention(q, m), tape)

    def _activations(self, scored: _ScoredPack) -> tuple[Tape, torch.Tensor | None]:
        pack, samples = scored.pack, scored.samples
        if scored.own_tape:
            return scored.own_tape, None
        if self.space.tape and all(sample.slots for sample in samples):
            slots = torch.empty(len(pack.tokens), dtype=torch.long)
            for path, sample in zip(pack.paths.values(), samples, strict=True):
                slots[path] = torch.tensor(sample.slots)
            return self.space.tape, slots
        self._forward(pack, tape := self._borrow(pack))
        return tape, None

    def _tiles(self, states: torch.Tensor, targets: Targets) -> Any:
        """A few nodes, their logits, which labels they predict, and where each of those is."""
        for start in range(0, len(targets.nodes), LOGIT_TILE):
            nodes = targets.nodes[start : start + LOGIT_TILE]
            logits = self.decoder.logits(states[nodes]).div_(self.temperature)
            within = (start <= targets.places) & (targets.places < start + LOGIT_TILE)
            yield nodes, logits, within, (targets.places[within] - start, targets.labels[within])

    def _scores(self, states: torch.Tensor, targets: Targets) -> torch.Tensor:
        scores = torch.empty(len(targets.labels), 2)
        for _, logits, within, (rows, labels) in self._tiles(states, targets):
            log_probs = logits.log_softmax(-1)
            entropy = -torch.exp(log_probs, out=logits).mul_(log_probs).sum(-1)
            scores[within] = torch.stack([log_probs[rows, labels], entropy[rows]], dim=1)
        return scores

    def _state_gradients(
        self, tape: Tape, slots: torch.Tensor | None, targets: Targets, token_grads: torch.Tensor
    ) -> torch.Tensor:
        """A log-probability's gradient in the logits is 1 at its token, less every probability."""
        (states,) = tape.read(-1, slots)
        grads, token_grads = states.new_zeros(states.shape), token_grads / self.temperature
        for nodes, logits, within, (rows, labels) in self._tiles(states, targets):
            totals = torch.zeros(len(nodes)).index_add_(0, rows, token_grads[within])
            logit_grads = torch.softmax(logits, -1, out=logits).mul_(-totals[:, None])
            logit_grads.index_put_((rows, labels), token_grads[within], accumulate=True)
            grads[nodes] = self.decoder.logits_backward(states[nodes], logit_grads)
        return grads
