"""What this machine has, and which device and precision suit it."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import cast, get_args

from course_utils.errors import CourseError, require_one_of
from course_utils.profiles.profile import Precision, Profile

_LEAST_GPU_GB = 6  # the `cpu` profile's recipe peaks at 4.5 GB on a CPU
_MOST_PARAMETERS_IN_FP32 = 600e6
_SHARE_FOR_WEIGHTS = 0.3  # of a GPU's memory. The sampler makes a copy of them, and needs a cache
CUDA_CONTEXT_BYTES = 500_000_000
PRECISION_VARIABLE = "GRPO_COURSE_INFERENCE_PRECISION"


@dataclass(frozen=True)
class Hardware:
    """A machine's processor, and its GPU if it has one."""

    cpu: str
    cores: int
    gpu: str | None = None  # a CUDA one
    gpu_memory_gb: float = 0.0
    cuda: str | None = None
    # From compute capability: a T4 passes torch's own bf16 check, by slow emulation.
    native_bf16: bool = False
    apple_gpu: bool = False


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _plainly_has_no_gpu() -> bool:
    """Whether that is clear without PyTorch, which takes seconds to import."""
    drivers = ("nvidiactl", "kfd", "dxg", "nvgpu", "nvhost-gpu")  # NVIDIA, AMD, WSL and Jetson
    return sys.platform == "linux" and not any(Path("/dev", name).exists() for name in drivers)


def detect_hardware() -> Hardware:
    """Find this machine's processor and GPU."""
    cpu, cores = _cpu_name(), os.cpu_count() or 1
    if "torch" not in sys.modules and _plainly_has_no_gpu():
        return Hardware(cpu, cores)
    import torch

    if not torch.cuda.is_available():
        return Hardware(cpu, cores, apple_gpu=torch.backends.mps.is_available())
    card = torch.cuda.get_device_properties(0)
    memory_gb = round(card.total_memory / 1e9, 1)
    return Hardware(cpu, cores, card.name, memory_gb, torch.version.cuda, card.major >= 8)


def peak_memory(device: str) -> int:
    """The most bytes that this process has held on the device."""
    if device == "cuda":
        import torch

        # The driver's own count would include every other program on the card.
        return CUDA_CONTEXT_BYTES + torch.cuda.max_memory_reserved()
    if device == "mps":  # its allocator keeps what it has taken
        import torch

        return torch.mps.driver_allocated_memory()
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # getrusage would count the parent's memory at the fork
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def suitable_device(hardware: Hardware) -> tuple[str, str]:
    """Where the `auto` profile runs its recipe on this hardware, and the reason."""
    if hardware.gpu is None and hardware.apple_gpu:
        return "mps", "Apple's GPU was found (`plan --measure --device cpu` may show a quicker way)"
    if hardware.gpu is None:
        return "cpu", "no CUDA GPU was found"
    card = f"{hardware.gpu} has {hardware.gpu_memory_gb:.0f} GB"
    if hardware.gpu_memory_gb >= _LEAST_GPU_GB:
        return "cuda", card
    return "cpu", f"{card}, and the lessons need {_LEAST_GPU_GB}"


def resolve_device(device: str) -> str:
    """Return `cpu`, `cuda` or `mps`, for a setting that may also be `auto`."""
    if device not in ("auto", "cpu", "cuda", "mps"):
        raise CourseError(f"There is no device '{device}'. Choose auto, cpu, cuda or mps.")
    if device == "cpu":
        return "cpu"
    hardware = detect_hardware()
    found = "cuda" if hardware.gpu else "mps" if hardware.apple_gpu else "cpu"
    if device == "cuda" and found != "cuda":
        raise CourseError(
            "A CUDA GPU was asked for, but PyTorch finds none. Use --profile cpu or --device cpu, "
            "or in Colab choose Runtime > Change runtime type > GPU."
        )
    if device == "mps" and found != "mps":
        raise CourseError("Apple's GPU was asked for, but PyTorch finds none. Use --device cpu.")
    return found


def usable_precision(precision: Precision, device: str) -> Precision:
    """Return the precision, or the one that takes its place on this device.

    Only CUDA trains in fp16, and a GPU older than Ampere only emulates bf16.
    """
    if device != "cuda":
        return "fp32" if precision == "fp16" else precision
    return "fp16" if precision == "bf16" and not detect_hardware().native_bf16 else precision


def inference_precision(device: str, parameters: int) -> Precision:
    """Choose the precision for a model that is only run.

    A small one stays in fp32, and answers as it does on a CPU. Some models overflow in fp16, so a
    GPU without bf16 keeps fp32 for any model that fits.
    """
    if device == "cpu":
        return "fp32"
    if chosen := os.environ.get(PRECISION_VARIABLE):
        require_one_of(PRECISION_VARIABLE, chosen, get_args(Precision))
        return cast(Precision, chosen)
    if parameters <= _MOST_PARAMETERS_IN_FP32:
        return "fp32"
    precision = usable_precision("bf16", device)
    fits = 4 * parameters <= _SHARE_FOR_WEIGHTS * 1e9 * detect_hardware().gpu_memory_gb
    return "fp32" if precision == "fp16" and fits else precision


def usable_attention(profile: Profile) -> str | None:
    """Choose the attention: the profile's, or Flash-Attention where it is installed and can run.

    None leaves it to Transformers, which takes SDPA.
    """
    if profile.attention in ("sdpa", "eager"):
        return profile.attention
    obstacles = {
        "a GPU from Ampere on": profile.device != "cuda" or not detect_hardware().native_bf16,
        "fp16 or bf16": profile.precision == "fp32",
        "`pip install flash-attn --no-build-isolation`": find_spec("flash_attn") is None,
    }
    if not (lacking := [need for need, is_lacking in obstacles.items() if is_lacking]):
        return "flash_attention_2"
    if profile.attention == "flash_attention_2":
        raise CourseError(f"Flash-Attention needs {' and '.join(lacking)}. Or use attention=sdpa.")
    return None


def fit_to_hardware(profile: Profile) -> Profile:
    """The profile with a definite device, and a precision that works there."""
    device = resolve_device(profile.device)
    return profile.replace(device=device, precision=usable_precision(profile.precision, device))
