"""Keeping the libraries' start-up quiet and offline."""

import logging
import sys
import warnings
from importlib import import_module


def _import_bitsandbytes_offline() -> None:
    """Import bitsandbytes without letting it reach the Hub.

    On some CPUs, importing it downloads and runs a kernel from there. It has its own too.
    """
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    kernels = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        if kernels is not None:
            sys.modules["kernels"] = kernels


def quiet_libraries() -> None:
    """Switch off the libraries' own progress bars and advice. Errors still show."""
    # Colab has an old torchao, which nothing here uses.
    warnings.filterwarnings("ignore", message="Found an incompatible version of torchao")
    # docs/tools.md says that it is experimental, and our version of TRL is pinned.
    warnings.filterwarnings("ignore", message="You are using 'environment_factory'")
    _import_bitsandbytes_offline()
    import datasets
    import huggingface_hub
    import transformers

    datasets.disable_progress_bars()
    huggingface_hub.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
