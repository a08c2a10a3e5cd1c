"""Training a reward model on preference pairs, with TRL's RewardTrainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from course_utils._files import require_free, whole_folder
from course_utils.errors import CourseError, first_line
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import find_model
from course_utils.profiles.hardware import resolve_device

_ROLES = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}


def _as_chats(pair: Mapping[str, Any], number: int) -> dict[str, Any]:
    if not isinstance(pair, Mapping) or any(pair.get(key) is None for key in _ROLES):
        raise CourseError(f"Pair {number} needs a 'prompt', a 'chosen' and a 'rejected'. Add them.")
    return {
        key: [{"role": role, "content": pair[key]}] if isinstance(pair[key], str) else pair[key]
        for key, role in _ROLES.items()
    }


def train_reward_model(
    pairs: Sequence[Mapping[str, Any]],
    model_name: str | Path,
    output_dir: str | Path,
    *,
    device: str = "auto",
    **settings: Any,
) -> Path:
    """Give a chat model one output, and teach it to score `chosen` above `rejected`.

    Each pair has a `prompt`, a `chosen` and a `rejected`, as text or as chat messages. `settings`
    are fields of TRL's RewardConfig. The folder returned is what `--reward-model` takes.
    """
    folder = Path(output_dir).expanduser()
    require_free(folder, called="folder")
    if not (chats := [_as_chats(pair, number) for number, pair in enumerate(pairs, start=1)]):
        raise CourseError("There are no pairs. Give some, with 'prompt', 'chosen' and 'rejected'.")
    device, source = resolve_device(device), find_model(model_name)
    if source.adapter:
        raise CourseError(f"{model_name} is an adapter. Merge it, and start from the merged model.")
    quiet_libraries()
    from datasets import Dataset
    from transformers import PrinterCallback
    from trl import RewardConfig, RewardTrainer

    from course_utils.models.loader import load_tokenizer
    from course_utils.training.gpu_defaults import use_one_gpu

    defaults = {
        "use_cpu": device == "cpu",
        "bf16": False,
        "activation_checkpointing": False,
        "num_train_epochs": 1,
        "pad_to_multiple_of": None,
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": "none",
    }
    with whole_folder(folder) as draft:
        try:
            config = RewardConfig(output_dir=str(draft), **defaults | settings)
        except (TypeError, ValueError) as error:
            raise CourseError(f"RewardConfig refuses this: {first_line(error)}") from error
        trainer = RewardTrainer(
            model=source.weights,
            processing_class=load_tokenizer(source),
            train_dataset=Dataset.from_list(chats),
            args=use_one_gpu(config),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        trainer.save_model(str(draft))
    return folder
