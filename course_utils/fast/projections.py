"""The `Decoder`'s linear layers: those with one input become one product, forward and backward."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from peft.tuners import lora

from course_utils.fast import rough
from course_utils.fast.folding import is_plain_linear, sole_lora
from course_utils.fast.half_weights import fits_in_half, half_multiplier
from course_utils.fast.matmul import half_weights_win, is_worth_racing, multiplier, multiply

Gradients = dict[torch.Tensor, torch.Tensor]  # by weight
Products = dict[Any, "_Copies"]  # by the first layer of each group


def _is_switched_off(layer: Any) -> bool:
    is_lora = type(layer) is lora.Linear and "forward" not in vars(layer)
    return is_lora and layer.disable_adapters and not layer.merged


def is_projectable(layer: Any) -> bool:
    plain = layer.base_layer if _is_switched_off(layer) else layer
    return is_plain_linear(plain) or sole_lora(layer) is not None


def _state_of(bases: Sequence[Any]) -> Any:
    """It differs once a copy of these layers' weights is out of date."""
    weights = [weight for base in bases for weight in base.parameters()]
    if any(weight.requires_grad for weight in weights):
        return object()
    return rough.is_on(), [(weight.data_ptr(), weight._version) for weight in weights]


class _Copies:
    """The weights of a group of layers, laid out for quick products. Each is made when needed."""

    def __init__(self, bases: Sequence[Any]) -> None:
        self._bases, self.made_from = bases, _state_of(bases)
        self._forward: tuple[torch.Tensor, rough.Multiplier] | None = None
        # These take a second to make, so they are not for weights that change at every step.
        is_changing = any(base.training and base.weight.requires_grad for base in bases)
        self._in_half = (
            not rough.is_on()
            and is_worth_racing(bases[0].weight)
            and not is_changing
            and all(fits_in_half(base.weight.detach()) for base in bases)
            and half_weights_win(False)
        )
        # In 16 bits, adding an adapter into the weights would round most of it away.
        self.can_take_adapter = not (self._in_half or rough.is_on())

    def forward(self, down: torch.Tensor, up: torch.Tensor) -> rough.Multiplier:
        """The product with `W + upᵀ down`."""
        bases, adapter = self._bases, torch.cat([down, up], dim=1)
        if self._forward is None or not torch.equal(self._forward[0], adapter):
            weight, bias = bases[0].weight, None
            if len(bases) > 1 or len(adapter):
                weight = torch.cat([base.weight for base in bases]).addmm_(up.T, down)
            if any(base.bias is not None for base in bases):
                bias = torch.cat(
                    [torch.zeros(b.out_features) if b.bias is None else b.bias for b in bases]
                )
            lay_out = half_multiplier if self._in_half else multiplier
            self._forward = adapter, lay_out(weight, bias)
        return self._forward[1]

    @cached_property
    def backward(self) -> list[rough.Multiplier]:
        """For each layer: from the gradient of its result, that of its input."""
        if self._in_half and half_weights_win(True):
            return [half_multiplier(base.weight.T) for base in self._bases]
        return [partial(multiply, weight=base.weight.T) for base in self._bases]


class Projection:
    """`x Wᵀ + bias + s (x Aᵀ) Bᵀ` for several layers at once, with their results side by side."""

    def __init__(self, layers: Sequence[Any], products: Products) -> None:
        self._bases = [getattr(layer, "base_layer", layer) for layer in layers]
        self._adapters = [  # a layer with no adapter has one of rank 0
            sole_lora(layer) or (base.weight[:0], base.weight[:, :0], 0.0)
            for layer, base in zip(layers, self._bases, strict=True)
        ]
        self.weights = [weight for a, b, _ in self._adapters if len(a) for weight in (a, b)]
        self.width = sum(base.out_features for base in self._bases)
        self._down = torch.cat([a * scale for a, _, scale in self._adapters])
        self._up = torch.block_diag(*(b.T for _, b, _ in self._adapters))
        first = self._bases[0]
        if first not in products or products[first].made_from != _state_of(self._bases):
            products[first] = _Copies(self._bases)
        self._copies = products[first]
        self._is_apart = bool(self.weights) and not self._copies.can_take_adapter
        added = slice(0 if self._is_apart else None)
        self._product = self._copies.forward(self._down[added], self._up[added])

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        result = self._product(x)
        # Thin products are several times quicker with the thin matrix on the left.
        return result.addmm_((self._down @ x.T).T, self._up) if self._is_apart else result

    def input_gradient(self, *grads: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """From the gradient of each layer's result: that of x, and that of `s A xᵀ`."""
        parts = (product(g) for product, g in zip(self._copies.backward, grads, strict=True))
        total = next(parts)
        for part in parts:
            total += part
        if not self.weights:
            return total, total.new_empty(0, len(total))
        pairs = zip(grads, self._adapters, strict=True)
        middle = torch.cat([b.T.contiguous() @ g.T for g, (_, b, _) in pairs])
        return total.addmm_(middle.T, self._down), middle

    def adapter_gradients(
        self, x: torch.Tensor, middle: torch.Tensor, *grads: torch.Tensor
    ) -> Gradients:
        found: Gradients = {}
        ranks = [len(a) for a, _, _ in self._adapters]
        lows, a_grads = (self._down @ x.T).split(ranks), (middle @ x).split(ranks)
        for (a, b, scale), low, a_grad, g in zip(self._adapters, lows, a_grads, grads, strict=True):
            found |= {a: a_grad * scale, b: (low @ g).T}
        return found

    def backward(self, x: torch.Tensor, found: Gradients, *grads: torch.Tensor) -> torch.Tensor:
        """Adds the adapters' gradients to `found`, and returns the gradient of x."""
        if len(grads) > len(self._bases):  # one layer makes both halves of the MLP
            grads = (torch.cat(grads, dim=1),)
        x_grad, middle = self.input_gradient(*grads)
        found |= self.adapter_gradients(x, middle, *grads)
        return x_grad
