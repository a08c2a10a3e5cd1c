"""The helper package behind the GRPO course. Import from its folders; see docs/architecture.md."""

import logging
import os

# The Hugging Face libraries read this once, when they are first imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# On a GPU, Transformers would download kernels from the Hub for each model, and run them.
os.environ.setdefault("USE_HUB_KERNELS", "0")
# On some CPUs, so would bitsandbytes when it is imported. Sent to an empty place, it uses its own.
# The user's entries come last, so that they win.
os.environ["LOCAL_KERNELS"] = (
    f"kernels-community/quantization-bitsandbytes={os.devnull}:{os.getenv('LOCAL_KERNELS', '')}"
).rstrip(":")
# Weights & Biases would call home even in its offline mode.
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

from course_utils.errors import CourseError

__all__ = ["CourseError"]
__version__ = "0.1.0"

# It would advise installing the kernel that it has just been kept from.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
