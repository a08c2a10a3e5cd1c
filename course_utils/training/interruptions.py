"""Stopping early without losing work: on a signal, a fault, a full disk or full memory."""

import os
import random
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from transformers import TrainerCallback

from course_utils._console import in_notebook, notify
from course_utils._files import is_disk_full
from course_utils.errors import CannotWrite, CourseError, first_line
from course_utils.rewards.calling import RewardError
from course_utils.runs.checkpoints import (
    is_whole,
    last_whole_checkpoint,
    was_finished,
)
from course_utils.runs.folder import RECORD, amend_record, restore_replaced_run
from course_utils.runs.locking import locked
from course_utils.tasks.episodes import EnvironmentFault
from course_utils.training import trl_hooks
from course_utils.training.guards import FiniteGradient, NotFinite


class OutOfMemory(CourseError, torch.OutOfMemoryError):
    """Also PyTorch's own error, for programs that catch that."""


_WRITE_ERRORS = (OSError, RuntimeError, SafetensorError)
_ADVICE = {
    "loading": ["load_in_4bit=true, with LoRA", "a smaller model", "--engine fsdp, on more GPUs"],
    "sampling": ["a lower --batch-size", "a lower --max-new-tokens", "a lower --num-generations"],
    "training": [
        "a lower micro_batch_size (the update stays the same)",
        "activation_checkpointing=true (likewise)",
        "a lower --max-new-tokens",
        "LoRA, and then load_in_4bit=true",
    ],
}


@contextmanager
def advice_on_memory(activity: str) -> Iterator[None]:
    """What helps depends on what the model was doing."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        is_full = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if isinstance(error, OutOfMemory) or not (is_full or "can't allocate memory" in str(error)):
            raise
        steps = "; ".join(f"{n}. {step}" for n, step in enumerate(_ADVICE[activity], start=1))
        raise OutOfMemory(
            f"Out of memory while {activity}. Try, in this order: {steps}. "
            "`grpo-course plan` shows where the memory goes."
        ) from error


def _what_is_kept(trainer: Any) -> str:
    folder = Path(trainer.args.output_dir)
    last = last_whole_checkpoint(folder, trainer.args.world_size)
    if in_notebook() and getattr(trainer, "finds_stopped_run", False):
        kept = f"{last[1].name} is kept" if last else "There is no checkpoint yet"
        return f"{kept}. To go on, run this cell again, or after a restart the whole notebook."
    if last:
        return f"{last[1].name} is kept: go on from it with --resume, or resume=True."
    return "There is no checkpoint yet, so --resume will start from the beginning."


@contextmanager
def advice_on_writing(trainer: Any) -> Iterator[None]:
    """For a block that only writes. Each library reports a full disk in its own way."""
    try:
        yield
    except _WRITE_ERRORS as error:
        if isinstance(error, RuntimeError) and not is_disk_full(error):
            raise
        folder = Path(trainer.args.output_dir)
        is_other = isinstance(error, OSError) and not is_disk_full(error)
        cause = first_line(error) if is_other else "the disk seems to be full; free some space"
        raise CannotWrite(f"Cannot write in {folder}: {cause}. {_what_is_kept(trainer)}") from error


def _after_a_fault(trainer: Any, fault: CourseError) -> str:
    """Leaves the folder ready for the next attempt, and says what is in it."""
    folder = Path(trainer.args.output_dir)
    if trainer.is_world_process_zero() and (folder / RECORD).exists():
        if not trainer.state.global_step and restore_replaced_run(folder):
            return f"The run that was in {folder} is still there."
        if not isinstance(fault, NotFinite):
            amend_record(folder, awaits_mending=True)  # so its code may change before it resumes
    return _what_is_kept(trainer)


def _leave_a_closed_terminal() -> None:
    """Or the next line of progress would fail, before the checkpoint is written."""
    for stream in (1, 2):
        try:
            os.write(stream, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


class _Interruption(TrainerCallback):
    """Stopping in the middle of an update would leave the weights half changed, so it waits.

    Besides Ctrl-C it hears SIGTERM, which a cluster sends, and SIGHUP, from a closed terminal.
    """

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.is_asked, self.is_saving = trainer, False, False
        self.signal: int = signal.SIGINT

    def ask(self, number: int, *_: Any) -> None:
        # Only a second Ctrl-C means "now". Launchers and clusters repeat their signals.
        if self.is_asked and number == signal.SIGINT and self.trainer.args.world_size == 1:
            raise KeyboardInterrupt
        if number == getattr(signal, "SIGHUP", None):
            _leave_a_closed_terminal()
        self.signal = number
        if not self.is_asked:
            with suppress(
                RuntimeError, OSError
            ):  # the signal may have come in the middle of a print
                notify("Finishing this step, and then saving.")
        self.is_asked = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        asked = torch.tensor(float(self.is_asked), device=args.device)
        if not self.trainer.accelerator.reduce(asked, "sum") or control.should_training_stop:
            return
        # Completions are not saved, so a reused batch is finished first.
        if not trl_hooks.is_within_a_reused_batch(self.trainer):
            control.should_save = self.is_saving = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.is_saving:
            self.trainer.accelerator.wait_for_everyone()
            if state.is_world_process_zero:
                notify(f"Stopped after step {state.global_step}. {_what_is_kept(self.trainer)}")
            raise (
                KeyboardInterrupt if self.signal == signal.SIGINT else SystemExit(128 + self.signal)
            )

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.is_asked = self.is_saving = False
        names = ("SIGINT", "SIGTERM", "SIGHUP")
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in names if is_main and hasattr(signal, name)]
        # Leave alone a signal for which the program, or nohup, has plans of its own.
        usual = (signal.default_int_handler, signal.SIG_DFL)
        taken = {n: signal.signal(n, self.ask) for n in numbers if signal.getsignal(n) in usual}
        try:
            yield
        finally:
            for number, handler in taken.items():
                signal.signal(number, handler)


def random_state(device: torch.device) -> Callable[[], None]:
    """A function that puts every random number generator back to where it is now."""
    module = torch if device.type == "cpu" else torch.get_device_module(device)
    states = random.getstate(), np.random.get_state(), torch.get_rng_state(), module.get_rng_state()

    def restore() -> None:
        setters: Any = random.setstate, np.random.set_state, torch.set_rng_state
        for setter, state in zip([*setters, module.set_rng_state], states, strict=True):
            setter(state)

    return restore


class _Rescue(TrainerCallback):
    """Faults come before the update, so the weights are still those of the last whole step.
    With the random state of that moment, they make the checkpoint that it would have written.
    """

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.restore: Callable[[], None] | None = None
        self.is_before_update = False

    def note(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.restore = random_state(args.device)

    on_step_end = on_evaluate = note

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.restore, self.is_before_update = None, False

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.is_before_update = True

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.is_before_update = False

    def save(self) -> None:
        trainer, args = self.trainer, self.trainer.args
        newest = Path(args.output_dir) / f"checkpoint-{trainer.state.global_step}"
        is_needed = trainer.state.global_step and not is_whole(newest, args.world_size)
        trainer.accelerator.wait_for_everyone()
        if is_needed and self.restore:
            self.restore()
            trl_hooks.SAVE.call(trainer, trainer.model_wrapped, None)
            trainer.accelerator.wait_for_everyone()


def stop_safely(trainer: Any) -> None:
    interruption, rescue = _Interruption(trainer), _Rescue(trainer)

    def train(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_writer = trainer.is_world_process_zero()
        lock = locked(Path(trainer.args.output_dir)) if is_writer else nullcontext()
        try:
            with lock, interruption.listening(), advice_on_memory("training"):
                return original(*args, **kwargs)
        except (RewardError, EnvironmentFault, NotFinite) as fault:
            # One rank alone knows of an environment's fault, and would wait for the others.
            if trainer.args.world_size == 1 or not isinstance(fault, EnvironmentFault):
                rescue.save()
            kept = _after_a_fault(trainer, fault)
            raise type(fault)(f"{fault} {kept}") from fault.__cause__
        except KeyboardInterrupt as stop:
            if rescue.is_before_update and trainer.args.world_size == 1:  # a second Ctrl-C
                rescue.save()
                notify(f"Stopped within a step. {_what_is_kept(trainer)}")
            vars(stop)["_render_traceback_"] = lambda: ["Training was stopped."]  # for IPython
            raise

    def generate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with advice_on_memory("sampling"):
            return original(*args, **kwargs)

    def save(original: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        with advice_on_writing(trainer):
            try:
                original(*args, **kwargs)
            except _WRITE_ERRORS:  # half a checkpoint only takes up room
                newest = Path(trainer.args.output_dir) / f"checkpoint-{trainer.state.global_step}"
                if not was_finished(newest):
                    shutil.rmtree(newest, ignore_errors=True)
                raise

    trainer.add_callback(interruption)
    trainer.add_callback(rescue)
    trl_hooks.TRAIN.wrap(trainer, train)
    if hasattr(trainer, trl_hooks.EPISODES.method):  # a warm start samples nothing
        trl_hooks.EPISODES.wrap(trainer, generate)
    else:
        trainer.add_callback(FiniteGradient(trainer))
    trl_hooks.SAVE.wrap(trainer, save)
