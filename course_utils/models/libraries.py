"""Keeping the libraries' start-up quiet."""

import warnings


def quiet_libraries() -> None:
    """Switch off the libraries' own progress bars and advice. Errors still show."""
    # Colab has an old torchao, which nothing here uses.
    warnings.filterwarnings("ignore", message="Found an incompatible version of torchao")
    # docs/tools.md says that it is experimental, and our version of TRL is pinned.
    warnings.filterwarnings("ignore", message="You are using 'environment_factory'")
    import datasets
    import huggingface_hub
    import transformers

    datasets.disable_progress_bars()
    huggingface_hub.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()
    transformers.utils.logging.set_verbosity_error()
