"""Speed-up: weights that are stored in 16 bits, for arithmetic that is still done in 32.

Most models are published in 16 bits, so in fp32 the second half of every weight is zeros. FBGEMM,
which comes with PyTorch on x86, has a product that widens each weight as it reads it. The result
is the same, from half as much memory, and reading weights is much of what a sampler does.
"""

import math

import torch

from course_utils.fast.rough import Multiplier

_ROUNDING = 2.0**-24  # fp32's own, as a share of a number
_WIDEST = 4096  # outputs of one product. A whole vocabulary's would not stay in the CPU's cache


def fits_in_half(weight: torch.Tensor) -> bool:
    """fp16 lacks the very smallest numbers of bf16, so allow what fp32 itself would round away."""
    # A few rows at a time, since whole copies would raise the peak of memory.
    lost = [rows.half().float().sub_(rows).norm().item() for rows in weight.split(128)]
    return math.hypot(*lost) <= _ROUNDING * weight.norm().item()


def half_multiplier(weight: torch.Tensor, bias: torch.Tensor | None = None) -> Multiplier:
    """`F.linear` without a gradient, for a weight that `fits_in_half`."""
    if bias is None and len(weight) > 4 * _WIDEST:
        parts = [half_multiplier(part) for part in weight.split(_WIDEST)]
        return lambda x: torch.cat([part(x) for part in parts], dim=-1)
    fbgemm = torch.ops.quantized  # private
    packed = fbgemm.linear_prepack_fp16(weight.detach().contiguous(), bias)
    return lambda x: fbgemm.linear_dynamic_fp16(x, packed)
