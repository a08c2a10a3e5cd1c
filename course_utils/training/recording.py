"""Writing a trainer's progress and result into a run folder, and to Weights & Biases."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from transformers import TrainerCallback
from trl import GRPOTrainer

from course_utils._console import in_notebook, notify
from course_utils._files import append_json_lines, is_occupied, unused_path, whole_folder
from course_utils.errors import CourseError
from course_utils.models.sources import find_model
from course_utils.profiles import Profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.runs.checkpoints import digest_of, is_longer, rewind
from course_utils.runs.folder import (
    EVAL_METRICS,
    METRICS,
    RECORD,
    SAMPLES,
    TRAINED_WITH,
    WARM_START,
    Run,
    amend_record,
    copy_record,
    drop_replaced_run,
    lengthen_run,
    read_record,
    start_run,
    unnumbered,
)
from course_utils.tasks import code
from course_utils.training import trl_hooks
from course_utils.training.gpu_defaults import keep_small_updates
from course_utils.training.interruptions import advice_on_writing, stop_safely
from course_utils.training.resuming import Resumer, stopped_run, trainer_digest
from course_utils.training.reward_guard import guard_rewards


def save_model(trainer: Any, run: Run, place: Path, *, replace: bool, **about: Any) -> None:
    """Saves the trainer's model in `place`, whole or not at all, with the run's record."""
    if not trainer.is_world_process_zero():
        trainer.save_model(str(place))  # takes part, but writes nothing
        return
    with advice_on_writing(trainer), whole_folder(place, replace=replace) as draft:
        trainer.save_model(str(draft))
        shutil.rmtree(draft / "ref", ignore_errors=True)  # TRL's copy of the starting adapter
        copy_record(run.folder / RECORD, draft, place, **about)


class _Recorder(TrainerCallback):
    def __init__(self, trainer: Any, run: Run, overwrite: bool, resume: bool) -> None:
        self.trainer, self.run, self.overwrite, self.resume = trainer, run, overwrite, resume
        self.reward: float | None = None
        self.is_grpo = isinstance(trainer, GRPOTrainer)
        named = (
            zip(trainer.reward_func_names, trainer.reward_funcs, strict=True)
            if self.is_grpo
            else ()
        )
        self.code = code.code_digests(run.profile, dict(named))
        self.trainer_digest = trainer_digest(trainer)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        with advice_on_writing(self.trainer):
            if self.resume:
                if self.is_grpo and is_longer(self.run.folder, self.run.profile):
                    length = {
                        "max_steps": args.max_steps,
                        "num_train_epochs": args.num_train_epochs,
                    }
                    lengthen_run(self.run, length)
                rewind(self.run.folder, state.global_step)
                if read_record(self.run.folder / RECORD).get("awaits_mending"):
                    amend_record(self.run.folder, code=self.code, awaits_mending=False)
                return
            about: dict[str, Any] = {
                "rows_digest": digest_of(self.trainer.train_dataset),
                "code": self.code,
                "trainer_digest": self.trainer_digest,
            }
            about["method"] = "grpo" if self.is_grpo else WARM_START
            with suppress(CourseError):  # a trainer of one's own may have any model
                profile = self.run.profile
                if Path(origin := profile.start_from or profile.model_name).exists():
                    about["started_from"] = find_model(origin).digests()
            if start := self.run.profile.start_from:
                about["lineage"] = find_model(start).lineage()
            start_run(self.run, args.to_dict(), about, overwrite=self.overwrite)
            self.resume = True  # if this trainer is stopped, and then trains again

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= state.global_step >= state.max_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        entry, folder = {"step": state.global_step, **logs}, self.run.folder
        with advice_on_writing(self.trainer):
            if "eval_reward" in logs and self.trainer.is_in_train:
                append_json_lines(folder / EVAL_METRICS, [entry])
            elif "loss" in logs and not self.is_grpo:
                append_json_lines(folder / METRICS, [entry])
            elif "loss" in logs:
                # TRL logs no reward for a step that reuses a batch, so that batch's reward stands.
                self.reward = logs.get("reward", self.reward)
                append_json_lines(folder / METRICS, [entry | {"reward": self.reward}])
                if "reward" in logs:
                    append_json_lines(folder / SAMPLES, trl_hooks.latest_samples(self.trainer))

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        reward = metrics.get("eval_reward", state.log_history[-1].get("eval_reward"))
        if not (self.run.profile.keep_best and self.trainer.is_in_train) or reward is None:
            return
        kept = self.run.best_model / TRAINED_WITH
        is_best = reward > (read_record(kept)["held_out_reward"] if kept.exists() else -math.inf)
        self.trainer.accelerator.wait_for_everyone()  # so that all have read the same score
        if is_best:
            about = {"step": state.global_step, "held_out_reward": reward}
            save_model(self.trainer, self.run, self.run.best_model, replace=True, **about)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        has_gone_back = args.load_best_model_at_end and state.best_model_checkpoint
        about = {"step": state.best_global_step} if has_gone_back else {}
        save_model(self.trainer, self.run, self.run.final_model, replace=self.resume, **about)
        if state.is_world_process_zero:
            drop_replaced_run(self.run.folder)
        self.resume = False


def _stopped_or_new(trainer: Any, run: Run) -> Run:
    if stopped := stopped_run(trainer, run.profile):
        notify(f"The run {stopped.folder.name} was stopped, and had these same settings.")
        with suppress(OSError):
            run.folder.rmdir()  # if it is only the empty one that the trainer has just made
        return stopped
    is_taken = is_occupied(run.folder)
    return Run(unused_path(unnumbered(run.folder)), run.profile) if is_taken else run


def record_run(
    trainer: Any,
    profile: Profile,
    *,
    overwrite: bool = False,
    resume: bool | Literal["auto"] = False,
) -> Run:
    """Have `trainer.train()` fill a run folder in the trainer's `output_dir`, and keep its work
    when it is interrupted. After a stop, `trainer.train()` goes on from the last checkpoint.

    With `resume=True`, so does a new trainer, from that folder. `resume="auto"` is for a notebook:
    it goes on with a stopped run of the same name and settings, and otherwise starts a new one.
    """
    if not hasattr(trainer, "callback_handler"):
        raise CourseError("There is no trainer. In a notebook, run the cell that builds it again.")
    if earlier := getattr(trainer, "recorded_run", None):  # as when a cell is run again
        if overwrite or earlier.folder != Path(trainer.args.output_dir):
            raise CourseError("This trainer has a run already. For another, make a new trainer.")
        return earlier
    if isinstance(trainer, GRPOTrainer):
        guard_rewards(trainer)
    keep_small_updates(trainer)
    rate = "learning_rate" if isinstance(trainer, GRPOTrainer) else "warm_learning_rate"
    if getattr(profile, rate) is None:
        profile = profile.model_copy(update={rate: trainer.args.learning_rate})
    run = Run(Path(trainer.args.output_dir), fit_to_hardware(profile))
    # Each time that a notebook is run, `new_run_folder` gives it an empty folder.
    if resume == "auto" or (resume and in_notebook() and not is_occupied(run.folder)):
        run, trainer.finds_stopped_run = _stopped_or_new(trainer, run), True
        trainer.args.output_dir = str(run.folder)
    if resume is True and not (run.folder / RECORD).exists() and trainer.is_world_process_zero():
        notify(f"There is no run in {run.folder} yet, so this starts one.")
    resume = bool(resume) and (run.folder / RECORD).exists()
    recorder = _Recorder(trainer, run, overwrite, resume)
    record = read_record(run.folder / RECORD) if resume else {}
    Resumer(trainer, run, resume=resume, overwrite=overwrite)
    if (changed := code.changed_code(record, recorder.code)) and not record.get("awaits_mending"):
        raise CourseError(
            f"Cannot resume {run.folder}: the code of {', '.join(changed)} has changed, so its "
            "rewards would no longer mean the same. Put that back, or go on from its last "
            "checkpoint with --from, in another --output-dir."
        )
    for path in filter(Path.is_file, code.code_files(profile)):
        code.trust(path)
    trainer.add_callback(recorder)
    stop_safely(trainer)
    trainer.recorded_run = run
    return run


@contextmanager
def wandb_run(run: Run, is_main_process: bool) -> Iterator[None]:
    """The Trainer logs into a run that is already open, and would never close its own."""
    profile = run.profile
    if not (profile.use_wandb and is_main_process):
        yield
        return
    import wandb

    with wandb.init(
        project=profile.wandb_project or os.environ.get("WANDB_PROJECT", "grpo-course"),
        name=profile.wandb_run_name or run.folder.name,
        dir=os.environ.get("WANDB_DIR", run.folder),
        config={"profile": profile.model_dump(mode="json")},
    ):
        yield
