"""How large a model's weights are, which decides how large a training step it can take."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median

import torch
from huggingface_hub import snapshot_download
from transformers.modeling_utils import load_state_dict

from course_utils.errors import CourseError
from course_utils.models.loading import reporting_failure

_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_ROWS_READ = 64  # of each matrix, which gives its size to about 1%
_LAYER_NUMBER = re.compile(r"\.\d+\.")


def _weight_files(weights: str) -> list[Path]:
    for pattern in _WEIGHT_FILES:
        is_local = Path(weights).is_dir()
        folder = weights if is_local else snapshot_download(weights, allow_patterns=pattern)
        if files := sorted(Path(folder).glob(pattern)):
            return files
    return []


def _from_4bit(name: str, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    from bitsandbytes.functional import QuantState, dequantize_4bit

    parts = {key: value for key, value in tensors.items() if key.startswith(f"{name}.")}
    return dequantize_4bit(tensors[name], QuantState.from_dict(parts, torch.device("cpu")))


def _layer_matrices(weights: str) -> Iterator[tuple[str, torch.Tensor]]:
    """The matrices of the numbered layers, by name. The files are mapped, and not read whole."""
    tensors: dict[str, torch.Tensor] = {}
    for file in _weight_files(weights):
        tensors |= load_state_dict(str(file))
    for name, tensor in tensors.items():
        if not (name.endswith(".weight") and _LAYER_NUMBER.search(name) and tensor.dim() == 2):
            continue
        if f"{name}.absmax" in tensors:
            yield name, _from_4bit(name, tensors)
        elif tensor.is_floating_point() and tensor.itemsize > 1:
            yield name, tensor


def weight_size(weights: str) -> float:
    """The typical root mean square of the linear weights of a Hub model or a model's folder.

    Each kind of matrix, such as the queries', counts with its median over the layers. One step
    changes the smallest kinds by the largest share, so those weigh most in the average.
    """
    by_kind = defaultdict(list)
    with reporting_failure(weights):
        for name, matrix in _layer_matrices(weights):
            rows = matrix[:: max(1, len(matrix) // _ROWS_READ)].float()
            by_kind[_LAYER_NUMBER.sub(".", name)].append(rows.square().mean().item())
    mean_squares = [size for size in map(median, by_kind.values()) if size > 0]
    if not mean_squares:
        raise CourseError(
            f"The weights of {weights} are in a form whose size cannot be read, so no learning "
            "rate can be worked out. Give --learning-rate."
        )
    return fmean(1 / size for size in mean_squares) ** -0.5
