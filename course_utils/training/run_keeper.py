"""The one owner of a run's life: it records the run, stops it without loss, and resumes it."""

import math
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import TrainerCallback
from trl import GRPOTrainer
from trl.trainer.utils import RepeatSampler

from course_utils._console import in_notebook, notify, stopping_briefly
from course_utils._files import append_json_lines, is_occupied, unused_path, whole_folder
from course_utils.errors import CourseError
from course_utils.models.sources import find_model
from course_utils.profiles import Profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.rewards.rubric import RewardError
from course_utils.runs import checkpoints, folder
from course_utils.runs.folder import RECORD, Run, read_record
from course_utils.tasks import user_code
from course_utils.tasks.tools import EnvironmentFault
from course_utils.training import run_identity, stops, trl_hooks
from course_utils.training.batches import plan_batches
from course_utils.training.gpu_defaults import keep_small_updates
from course_utils.training.guards import FiniteGradient, NotFinite
from course_utils.training.reward_guard import guard_rewards


def _steps_per_epoch(args: Any, prompts: int) -> int:
    names = ("per_device_train_batch_size", "gradient_accumulation_steps", "steps_per_generation")
    settings = {name: getattr(args, name) for name in (*names, "num_iterations", "num_generations")}
    plan = plan_batches(**settings, num_processes=args.world_size, dataset_size=prompts)
    return plan.steps_per_epoch or 1


def _follow_the_schedule(optimizer: Any, scheduler: Any) -> None:
    """Set the rate from today's schedule. A checkpoint holds the old one's, which may be 0."""
    if hasattr(scheduler, "lr_lambdas"):
        for group, shape in zip(optimizer.param_groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = group["initial_lr"] * shape(scheduler.last_epoch)
        scheduler._last_lr = [group["lr"] for group in optimizer.param_groups]


class RunKeeper(TrainerCallback):
    """Has `trainer.train()` fill a run folder, and go on from its last checkpoint after a stop.

    `questions` are the digests of those that will be trained on. For a trainer that the user
    built there are none, and they are read from its dataset.
    """

    def __init__(
        self,
        trainer: Any,
        run: Run,
        *,
        overwrite: bool = False,
        resume: bool = False,
        questions: Collection[str] | None = None,
    ) -> None:
        self.trainer, self.run = trainer, run
        self.finds_stopped_run = False  # whether a notebook that is run again will find this run
        self._overwrite, self._questions = overwrite, questions
        self._is_grpo = isinstance(trainer, GRPOTrainer)
        self._has_begun = resume and (run.folder / RECORD).exists()  # the folder holds this run
        self._result: Any = None  # of a `train()` that finished
        self._first_step = 0  # of the checkpoint that this `train()` went on from
        self._has_updated = self._is_before_update = self._is_stopping = False
        self._reward: float | None = None  # of the batch that is in use
        self._signals = stops.StopSignals(trainer.args.world_size)
        self._restore_start: Callable[[], None] | None = None
        self._restore_last_step: Callable[[], None] | None = None

        keep_small_updates(trainer)
        self._code = run_identity.code_of(trainer, run.profile)
        # The trainer changes its own settings as it trains, so it is described now.
        self._about = run_identity.about_the_run(
            trainer, run.profile, is_hand_built=questions is None
        )
        if self._has_begun:
            self._require_resumable()
        for path in filter(Path.is_file, user_code.code_files(run.profile)):
            user_code.trust(path)
        self._attach()

    def _attach(self) -> None:
        trainer = self.trainer
        wrappers = {
            trl_hooks.TRAIN: self._train,
            trl_hooks.EPOCH: self._run_epoch,
            trl_hooks.PROMPT_ORDER: self._prompt_order,
            trl_hooks.SAVE: self._save_checkpoint,
        }
        if self._is_grpo:
            wrappers[trl_hooks.EPISODES] = self._generate
        for hook, wrapper in wrappers.items():
            hook.wrap(trainer, wrapper, trl_hooks.Part.RUN_KEEPER)
        trainer.add_callback(self)
        if not self._is_grpo:
            trainer.add_callback(FiniteGradient(trainer))
        trainer.run_keeper = self

    # Recording

    def _writing(self) -> AbstractContextManager[None]:
        return stops.advice_on_writing(self.run.folder, self._what_is_kept)

    def _all_questions(self) -> set[str] | None:
        """Gather the questions of this run and of the stages before it, if all are known."""
        own = (
            run_identity.questions_in(self.trainer) if self._questions is None else self._questions
        )
        start = self.run.profile.starting_point
        if own is None:
            return None
        if not (self.run.profile.start_from or Path(start).exists()):
            return set(own)
        with suppress(CourseError):  # its data may have gone
            return set(own) | find_model(start).trained_questions()
        return set(own)

    def _begin_the_folder(self, args: Any) -> None:
        questions = self._all_questions()
        folder.start_run(self.run, args.to_dict(), self._about, overwrite=self._overwrite)
        if questions is not None:
            folder.write_questions(self.run.folder, questions)

    def _reopen_the_folder(self, args: Any, step: int) -> None:
        if self._is_grpo and checkpoints.is_longer(self.run.folder, self.run.profile):
            length = {"max_steps": args.max_steps, "num_train_epochs": args.num_train_epochs}
            folder.lengthen_run(self.run, length)
        checkpoints.rewind(self.run.folder, step)
        if read_record(self.run.folder / RECORD)["awaits_mending"]:
            folder.amend_record(self.run.folder, code=self._code, awaits_mending=False)
        if own_rewards := self._about["own_rewards"]:  # as this process remembers them
            folder.amend_record(self.run.folder, own_rewards=own_rewards)

    def on_train_begin(
        self, args: Any, state: Any, control: Any, optimizer: Any, lr_scheduler: Any, **_: Any
    ) -> None:
        self._restore_last_step, self._is_before_update = None, False
        if self._first_step:
            _follow_the_schedule(optimizer, lr_scheduler)
        if state.is_world_process_zero:
            with self._writing():
                if self._has_begun:
                    self._reopen_the_folder(args, state.global_step)
                else:
                    self._begin_the_folder(args)
        self._has_begun = True

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if not state.is_world_process_zero:
            return
        entry, place = {"step": state.global_step, **logs}, self.run.folder
        with self._writing():
            if "eval_reward" in logs and self.trainer.is_in_train:
                append_json_lines(place / folder.EVAL_METRICS, [entry])
            elif "loss" in logs and not self._is_grpo:
                append_json_lines(place / folder.METRICS, [entry])
            elif "loss" in logs:
                # TRL logs no reward for a step that reuses a batch, so that batch's reward stands.
                self._reward = logs.get("reward", self._reward)
                append_json_lines(place / folder.METRICS, [entry | {"reward": self._reward}])
                if "reward" in logs:
                    samples = trl_hooks.latest_samples(self.trainer)
                    append_json_lines(place / folder.SAMPLES, samples)

    def save_model(self, place: Path, *, replace: bool, **about: Any) -> None:
        """Save the trainer's model in `place`, whole or not at all, with the run's record."""
        if not self.trainer.is_world_process_zero():
            self.trainer.save_model(str(place))  # takes part, but writes nothing
            return
        with self._writing(), self._signals.saving(), whole_folder(place, replace=replace) as draft:
            self.trainer.save_model(str(draft))
            shutil.rmtree(draft / "ref", ignore_errors=True)  # TRL's copy of the starting adapter
            folder.copy_record(self.run.folder / RECORD, draft, place, **about)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        reward = metrics.get("eval_reward", state.log_history[-1].get("eval_reward"))
        if self.run.profile.keep_best and self.trainer.is_in_train and reward is not None:
            kept = self.run.best_model / folder.TRAINED_WITH
            best = read_record(kept)["held_out_reward"] if kept.exists() else -math.inf
            self.trainer.accelerator.wait_for_everyone()  # so that all have read the same score
            if reward > best:
                about = {"step": state.global_step, "held_out_reward": reward}
                self.save_model(self.run.best_model, replace=True, **about)
        self._restore_last_step = stops.random_state(args.device)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        has_gone_back = args.load_best_model_at_end and state.best_model_checkpoint
        about = {"step": state.best_global_step} if has_gone_back else {}
        self.save_model(self.run.final_model, replace=True, **about)
        if state.is_world_process_zero:
            folder.drop_replaced_run(self.run.folder)
        self._has_begun = False

    # Stopping

    def _what_is_kept(self) -> str:
        if not os.access(self.run.folder, os.R_OK):
            return "The run's folder has gone. Was it moved or deleted, or its drive disconnected?"
        last = checkpoints.last_whole_checkpoint(self.run.folder, self.trainer.args.world_size)
        if in_notebook() and self.finds_stopped_run:
            kept = f"{last[1].name} is kept" if last else "There is no checkpoint yet"
            return f"{kept}. To go on, run this cell again, or after a restart the whole notebook."
        if last:
            return f"{last[1].name} is kept: go on from it with --resume, or resume=True."
        return "There is no checkpoint yet, so --resume will start from the beginning."

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._is_before_update = True

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._is_before_update = False

    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._has_updated = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= state.global_step >= state.max_steps
        self._restore_last_step = stops.random_state(args.device)
        asked = torch.tensor(float(self._signals.is_asked), device=args.device)
        if not self.trainer.accelerator.reduce(asked, "sum") or control.should_training_stop:
            return
        # Completions are not saved, so a reused batch is finished first.
        if not trl_hooks.is_within_a_reused_batch(self.trainer):
            control.should_save = self._is_stopping = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._is_stopping:
            self.trainer.accelerator.wait_for_everyone()
            if state.is_world_process_zero:
                notify(f"Stopped after step {state.global_step}. {self._what_is_kept()}")
            raise self._signals.as_exception()

    def _newest_checkpoint(self) -> Path:
        return self.run.folder / f"checkpoint-{self.trainer.state.global_step}"

    def _save_checkpoint(self, original: Callable[..., Any], *given: Any, **options: Any) -> None:
        with self._writing(), self._signals.saving():
            try:
                original(*given, **options)
            except stops.WRITE_ERRORS:  # half a checkpoint only takes up room
                if not checkpoints.was_finished(self._newest_checkpoint()):
                    shutil.rmtree(self._newest_checkpoint(), ignore_errors=True)
                raise

    def _generate(self, original: Callable[..., Any], *given: Any, **options: Any) -> Any:
        with stops.advice_on_memory("sampling"):
            return original(*given, **options)

    def _save_the_last_whole_step(self) -> None:
        """Write the checkpoint that the last step would have. The weights have not moved since."""
        trainer = self.trainer
        is_there = checkpoints.is_whole(self._newest_checkpoint(), trainer.args.world_size)
        trainer.accelerator.wait_for_everyone()
        if trainer.state.global_step and not is_there and self._restore_last_step:
            self._restore_last_step()
            trl_hooks.SAVE.call(trainer, trainer.model_wrapped, None)
            trainer.accelerator.wait_for_everyone()

    def _after_a_fault(self, fault: CourseError) -> str:
        """Leave the folder ready for the next attempt, and say what is in it."""
        trainer, place = self.trainer, self.run.folder
        # One rank alone knows of an environment's fault, and would wait for the others.
        if trainer.args.world_size == 1 or not isinstance(fault, EnvironmentFault):
            self._save_the_last_whole_step()
        if trainer.is_world_process_zero() and (place / RECORD).exists():
            if not trainer.state.global_step and folder.restore_replaced_run(place):
                self._has_begun = False
                return f"The run that was in {place} is still there."
            if not isinstance(fault, NotFinite):
                folder.amend_record(place, awaits_mending=True)  # so its code may change
        return self._what_is_kept()

    def _train(self, original: Callable[..., Any], *given: Any, **options: Any) -> Any:
        if self._result is not None and not self._overwrite:
            notify(f"The run {self.run.folder.name} has finished. For another, make a new trainer.")
            return self._result
        is_writer = self.trainer.is_world_process_zero()
        lock = folder.locked(self.run.folder) if is_writer else nullcontext()
        self._is_stopping = False
        with lock, self._signals.listening(), stopping_briefly("Training was stopped."):
            try:
                with stops.advice_on_memory("training"):
                    if (checkpoint := self._rewind()) and not given:
                        options.setdefault("resume_from_checkpoint", str(checkpoint))
                    self._result = original(*given, **options)
                    return self._result
            except (RewardError, EnvironmentFault, NotFinite) as fault:
                raise type(fault)(f"{fault} {self._after_a_fault(fault)}") from fault.__cause__
            except KeyboardInterrupt:
                if self._is_before_update and self.trainer.args.world_size == 1:  # a second Ctrl-C
                    self._save_the_last_whole_step()
                    notify(f"Stopped within a step. {self._what_is_kept()}")
                raise

    # Resuming

    def _require_resumable(self) -> None:
        run, processes = self.run, self.trainer.args.world_size
        checkpoints.require_same_run(run.folder, run.profile, processes, self.trainer.train_dataset)
        if run.final_model.exists() and not checkpoints.last_whole_checkpoint(
            run.folder, processes
        ):
            raise CourseError(
                f"The run in {run.folder} has finished, and has no checkpoint left to go on "
                "from. Train its result further with --from, in another --output-dir."
            )
        record = read_record(run.folder / RECORD)
        if record["own_rewards"] and not self._about["is_hand_built"]:
            raise CourseError(
                f"Cannot resume {run.folder}: its rewards were given to its trainer in a notebook "
                "or a script. Run that again, and it will go on."
            )
        if (changed := user_code.changed_code(record, self._code)) and not record["awaits_mending"]:
            raise CourseError(
                f"Cannot resume {run.folder}: the code of {', '.join(changed)} has changed, so its "
                "rewards would no longer mean the same. Put that back, or go on from its last "
                "checkpoint with --from, in another --output-dir."
            )

    def _rewind(self) -> Path | None:
        """Put the trainer back as it was built, and return the checkpoint to go on from, if any."""
        trainer, args = self.trainer, self.trainer.args
        if self._restore_start is None:
            self._restore_start = stops.random_state(args.device)
        elif self._result is None:  # it was stopped
            self._restore_start()
            trl_hooks.forget_progress(trainer)
        self._result, self._first_step = None, 0
        if not self._has_begun:
            return None
        last = checkpoints.last_whole_checkpoint(self.run.folder, args.world_size)
        self._first_step, checkpoint = last or (0, None)
        if checkpoint is None and self._has_updated:
            raise CourseError(
                "This trainer stopped before it had a checkpoint, and its weights have moved. "
                "Load the model and build the trainer again."
            )
        if trainer.accelerator.is_main_process:
            where = checkpoint.name if checkpoint else "the start, since no checkpoint is whole"
            notify(f"Resuming from {where}.")
            passes = self._first_step * args.gradient_accumulation_steps
            if trl_hooks.is_within_a_reused_batch(trainer, passes):
                notify("It falls within a reused batch, which will be sampled afresh.")
        args.eval_on_start &= checkpoint is None
        return checkpoint

    def _prompt_order(self, original: Callable[..., Any], *given: Any) -> Any:
        sampler = original(*given)
        # TRL's sampler starts again from its seed, and would repeat the first epoch's order.
        if self._first_step and isinstance(sampler, RepeatSampler):
            epochs = self._first_step // _steps_per_epoch(self.trainer.args, sampler.num_samples)
            for _ in range(epochs):
                next(iter(sampler))
        return sampler

    def _run_epoch(self, original: Callable[..., Any], *given: Any, **options: Any) -> None:
        # From the last step's own checkpoint, the Trainer would take one step too many.
        if self.trainer.state.global_step < self.trainer.state.max_steps:
            original(*given, **options)


def _stopped_or_new(trainer: Any, run: Run) -> Run:
    if stopped := run_identity.earlier_run(trainer, run.profile, finished=False):
        notify(f"The run {stopped.folder.name} was stopped, and had these same settings.")
        with suppress(OSError):
            run.folder.rmdir()  # if it is only the empty one that the trainer has just made
        return stopped
    if is_occupied(run.folder):
        return Run(unused_path(folder.unnumbered(run.folder)), run.profile)
    return run


def keep_run(
    trainer: Any,
    profile: Profile,
    *,
    overwrite: bool,
    resume: bool | Literal["auto"],
    questions: Collection[str] | None,
) -> Run:
    """Choose the run's folder, and give the trainer its keeper."""
    if isinstance(trainer, GRPOTrainer):
        guard_rewards(trainer)  # first, since the names that it settles are in the digests
    rate = "learning_rate" if isinstance(trainer, GRPOTrainer) else "warm_learning_rate"
    if getattr(profile, rate) is None:
        profile = profile.model_copy(update={rate: trainer.args.learning_rate})
    run = Run(Path(trainer.args.output_dir), fit_to_hardware(profile))
    # Each time that a notebook is run, `new_run_folder` gives it an empty folder.
    finds_stopped_run = resume == "auto" or (
        resume and in_notebook() and not is_occupied(run.folder)
    )
    if finds_stopped_run:
        run = _stopped_or_new(trainer, run)
        trainer.args.output_dir = str(run.folder)
    if resume is True and not (run.folder / RECORD).exists() and trainer.is_world_process_zero():
        notify(f"There is no run in {run.folder} yet, so this starts one.")
    keeper = RunKeeper(trainer, run, overwrite=overwrite, resume=bool(resume), questions=questions)
    keeper.finds_stopped_run = finds_stopped_run
    return run


def record_run(
    trainer: Any,
    profile: Profile,
    *,
    overwrite: bool = False,
    resume: bool | Literal["auto"] = False,
) -> Run:
    """Have a trainer of your own fill a run folder in its `output_dir`, and survive a stop.

    After a stop, `trainer.train()` goes on from the last checkpoint. With `resume=True`, so does a
    new trainer, from that folder. `resume="auto"` is for a notebook: it goes on with a stopped run
    of the same name and settings, and otherwise starts a new one.
    """
    if not hasattr(trainer, "callback_handler"):
        raise CourseError("There is no trainer. In a notebook, run the cell that builds it again.")
    if keeper := getattr(trainer, "run_keeper", None):  # as when a cell is run again
        if overwrite or keeper.run.folder != Path(trainer.args.output_dir):
            raise CourseError("This trainer has a run already. For another, make a new trainer.")
        return keeper.run
    return keep_run(trainer, profile, overwrite=overwrite, resume=resume, questions=None)
