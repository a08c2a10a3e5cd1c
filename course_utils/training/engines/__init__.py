"""Launching several processes, and making sure that the engine which was asked for runs."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from course_utils.errors import CourseError
from course_utils.models.sources import find_model
from course_utils.profiles import Profile
from course_utils.training.batches import require_counts
from course_utils.training.setting_checks import require_installed

ENGINES = ("ddp", "fsdp", "zero2", "zero3")


def engine_config(engine: str) -> Path:
    """The file to give to `accelerate launch --config_file`."""
    if engine not in ENGINES:
        raise CourseError(f"There is no engine '{engine}'. Choose from {', '.join(ENGINES)}.")
    return Path(__file__).with_name(f"{engine}.yaml")


@dataclass(frozen=True)
class Cluster:
    num_processes: int  # over all machines
    num_machines: int = 1
    machine_rank: int = 0
    main_process_ip: str | None = None
    main_process_port: int = 29500

    def __post_init__(self) -> None:
        require_counts(num_processes=self.num_processes, num_machines=self.num_machines)
        if self.num_processes < 2 or self.num_processes % self.num_machines:
            raise CourseError(
                "--num-processes counts those on all machines. Give 2 or more, and the same "
                "number for each machine."
            )
        if not 0 <= self.machine_rank < self.num_machines:
            raise CourseError("--machine-rank runs from 0 to one less than --num-machines.")
        if self.num_machines > 1 and not self.main_process_ip:
            raise CourseError("Give --main-process-ip: the address of the machine with rank 0.")


def launch_command(profile: Profile, cluster: Cluster, arguments: list[str]) -> list[str]:
    """Return the command that runs `grpo-course ARGUMENTS` once in every process.

    `profile` is fitted to the hardware.
    """
    engine = "ddp" if profile.engine == "auto" else profile.engine
    options = {"config_file": engine_config(engine), **vars(cluster)}
    options["mixed_precision"] = "no" if profile.precision == "fp32" else profile.precision
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    launcher = [sys.executable, "-m", "accelerate.commands.launch"]
    return [*launcher, *flags, "-m", "course_utils", *arguments]


def engine_asked_for(profile: Profile) -> str | None:
    """Return the engine that the profile asks for, or else the one in the launcher's config."""
    if profile.engine != "auto":
        return profile.engine
    if os.environ.get("ACCELERATE_USE_FSDP") == "true":
        return "fsdp"
    if os.environ.get("ACCELERATE_USE_DEEPSPEED") == "true":
        stage = os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE")
        return f"zero{stage}" if stage else "zero"  # its own JSON file sets the stage
    return None


def require_engines(profile: Profile, processes: int) -> None:
    """Refuse engines and settings that cannot work together, before a model loads.

    `profile` is fitted to the hardware.
    """
    engine = engine_asked_for(profile)
    if engine not in (None, "ddp") and profile.device != "cuda":
        raise CourseError(
            f"{engine} needs GPUs. On a CPU, Accelerate would run plain DDP without saying so. "
            "Use --engine ddp."
        )
    if engine == "zero3" and profile.reward_model:
        raise CourseError("zero3 would shard the reward model too, and never gather it. Use zero2.")
    # TRL keeps an adapter in 16 bits for zero3 only when it makes that adapter itself.
    if (
        engine == "zero3"
        and profile.precision != "fp32"
        and profile.start_from
        and find_model(profile.start_from).adapter
    ):
        raise CourseError(
            "zero3 cannot continue a saved adapter, whose 32-bit weights would be mixed with the "
            "model's 16-bit ones. Use zero2, or merge the adapter and train the merged model."
        )
    if engine and engine.startswith("zero"):
        require_installed("deepspeed", engine, '".[deepspeed]", in the clone')
    if profile.engine != "auto" and processes == 1:
        raise CourseError(
            f"{engine} was asked for, but only one process is running. Use `grpo-course train "
            f"--engine {engine} --num-processes N`. `accelerate launch --cpu` starts only one."
        )
    if processes > 1 and profile.device == "mps":
        raise CourseError("Apple's GPU trains in one process. For several, add --device cpu.")
    if profile.grpo.get("use_transformers_continuous_batching") and profile.precision != "fp32":
        harm = "TRL's continuous batching casts the trained weights to 16 bits"
        if profile.precision == "fp16":
            raise CourseError(f"{harm}, which fp16's loss scaler refuses. Leave it off.")
        raise CourseError(f"{harm}, where small updates are rounded away. Leave it off.")
    if profile.vllm != "off" or profile.grpo.get("use_vllm"):
        if profile.device != "cuda":
            raise CourseError("TRL sends its weights to vLLM on a GPU. On a CPU, use --vllm off.")
        if engine == "fsdp" and profile.load_in_4bit:
            raise CourseError("Under fsdp, TRL cannot send 4-bit weights to vLLM. Use ddp.")
        require_installed("vllm", "--vllm", '".[vllm]", in the clone')


def running_engine(model: Any) -> str:
    """Name the engine by what the model is really wrapped in, once training has begun."""
    from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
    from torch.nn.parallel import DistributedDataParallel

    if type(model).__name__ == "DeepSpeedEngine":
        return f"zero{int(model.zero_optimization_stage())}"
    if any(isinstance(part, FSDPModule | FullyShardedDataParallel) for part in model.modules()):
        return "fsdp"
    is_ddp = any(isinstance(part, DistributedDataParallel) for part in model.modules())
    return "ddp" if is_ddp else "one process"


def require_running(trainer: Any, engine: str) -> None:
    """Make the trainer stop before its first step if another engine is running.

    Call it before `trainer.train()`.
    """
    from transformers import TrainerCallback

    class Verify(TrainerCallback):
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            if not (running := running_engine(trainer.model_wrapped)).startswith(engine):
                raise CourseError(
                    f"{engine} was asked for, but {running} is running. Launch with the config "
                    "for that engine, or let `grpo-course train --engine` launch it."
                )

    trainer.callback_handler.callbacks.insert(0, Verify())  # before anything is written
