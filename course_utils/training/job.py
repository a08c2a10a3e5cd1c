"""`train`: check everything that is cheap to check, then load the model and train it."""

import math
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

from course_utils._console import notify
from course_utils.errors import CourseError, require_enough_prompts
from course_utils.models.chat_templates import require_room_to_think
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import find_model, starting_model
from course_utils.profiles import Profile
from course_utils.profiles.hardware import fit_to_hardware, usable_attention
from course_utils.reading.records import Row
from course_utils.reading.sources import without_held_out
from course_utils.runs.folder import (
    RECORD,
    WARM_START,
    Run,
    read_record,
    read_run,
)
from course_utils.tasks import Task
from course_utils.tasks.proof import prove_check
from course_utils.tasks.registry import facts_about
from course_utils.training.batches import batch_plan
from course_utils.training.engines import require_engines
from course_utils.training.rates import with_rate
from course_utils.training.starting import (
    Destination,
    has_finished,
    require_same_start,
    require_start_outside,
    resolve_settings,
)
from course_utils.training.validation import check_settings, evaluates, refuse_idle_settings
from course_utils.training.warming import run_warm_start


def reorder_for_a_later_stage(rows: list[Row], start_from: str) -> None:
    """Or the same seed would bring the earlier run's prompts again."""
    random.Random(len(find_model(start_from).lineage())).shuffle(rows)


def validation_rows(profile: Profile, task: Task, keep_names: bool = True) -> list[Row]:
    if not evaluates(profile):
        return []
    if profile.split == "validation" or (task._is_one_table and profile.split is None):
        raise CourseError("Evaluation needs rows that are not trained on. Add --split train.")
    if not keep_names:
        return task.load("validation", profile.eval_prompts, _keep_names=False)
    return task.sample("validation", profile.eval_prompts)


def _require_room_to_think(profile: Profile, task: Task) -> None:
    source = starting_model(profile)
    quiet_libraries()
    from course_utils.models.loading import load_tokenizer

    limit = profile.grpo.get("max_completion_length", profile.max_new_tokens)
    require_room_to_think(load_tokenizer(source), task.chat_template_kwargs, limit or math.inf)


def prepare(
    profile: Profile, task: Task, where: Destination, check_limit: bool = False
) -> tuple[Any, Run]:
    """A trainer that will fill its run folder, and that run. No trainer, if it has finished.

    `check_limit` is for a token limit that was not chosen with this model in mind.
    """
    plan = batch_plan(profile)
    check_settings(profile, plan)
    if not where.record:
        refuse_idle_settings(profile)
    folder = where.folder(profile.name)
    profile = fit_to_hardware(profile)
    require_engines(profile, plan.num_processes)
    usable_attention(profile)
    is_warming = profile.warm_start and not profile.start_from
    started = {"start_from": str((folder / WARM_START).absolute())} if is_warming else {}
    before, profile = profile, profile.replace(**started)
    if has_finished(folder, profile, where, "grpo", plan.num_processes):
        return None, read_run(folder)

    # The first release dropped the columns' own names, and its runs know their rows by a digest.
    is_resuming = where.resume and (folder / RECORD).exists()
    keep_names = not is_resuming or "code" in read_record(folder / RECORD)
    rows = without_held_out(task.load(profile.split, _keep_names=None if keep_names else False))
    held_out = validation_rows(profile, task, keep_names)
    if not task._listed_rewards and not profile.reward_model:
        raise CourseError("There is nothing to learn from. Give --reward or --reward-model.")
    task = task._with_rewards_loaded()
    task._require_scorable(rows, profile.dataset, judges=bool(profile.reward_model))
    require_enough_prompts(len(rows), plan.prompts_per_generation, "lower --batch-size")
    if not (known := facts_about(profile)) or known.task.check is not task.check:
        prove_check(task, rows)  # a built-in check on its own rows is held by the tests
    if check_limit and not is_warming:
        _require_room_to_think(profile, task)
    if is_warming:
        run_warm_start(before, task, replace(where, output_dir=folder / WARM_START))
    require_start_outside(folder, profile, where)
    if is_resuming:
        require_same_start(folder, profile)
    if profile.start_from:
        reorder_for_a_later_stage(rows, profile.start_from)
    profile = with_rate(profile)

    quiet_libraries()
    from course_utils.training.builder import build_trainer
    from course_utils.training.recording import record_run

    trainer = build_trainer(profile, task, rows, held_out, folder)
    return trainer, record_run(trainer, profile, overwrite=where.overwrite, resume=where.resume)


def train(
    profile: str | Path | Profile = "auto",
    *,
    output_dir: str | Path | None = None,
    overwrite: bool = False,
    resume: bool = False,
    task: str | Task | None = None,
    trust_code: bool = False,
    **settings: Any,
) -> Run:
    """Train with GRPO and return the run. `settings` override the profile's, by name.

    `task` is a `Task`, a built-in name or FILE.py:NAME, and replaces the profile's data, prompt
    and rewards. `start_from` is an earlier run, whose weights are trained further. `resume` goes
    on from the last whole checkpoint in `output_dir`, and with more steps extends a finished run.

    >>> train("tiny", max_steps=20, learning_rate=2e-3, grpo={"loss_type": "dr_grpo"})
    """
    where = Destination(output_dir, overwrite, resume, trust_code)
    record = where.record
    if (
        record
        and record.parent == where.folder("")
        and read_record(record).get("method") == WARM_START
    ):
        return run_warm_start(*resolve_settings(profile, where, task=task, **settings), where)
    chosen, loaded = resolve_settings(profile, where, task=task, **settings)
    is_limit_open = not (record or chosen.start_from or settings.get("max_new_tokens"))
    trainer, run = prepare(chosen, loaded, where, check_limit=is_limit_open)
    if trainer is None:
        return run
    from course_utils.models.fast.rough import rough_products
    from course_utils.training.collapse import CollapseGuard
    from course_utils.training.live_curve import HeldOutScores, LiveRewardCurve
    from course_utils.training.recording import wandb_run

    LiveRewardCurve.attach(trainer)
    trainer.add_callback(HeldOutScores())
    if chosen.stop_on_collapse:
        trainer.add_callback(CollapseGuard(trainer, run))
    with wandb_run(run, trainer.accelerator.is_main_process), rough_products(chosen.rough_products):
        trainer.train()
    trainer.accelerator.wait_for_everyone()
    if run.best_model.exists() and trainer.is_world_process_zero():
        step = find_model(run.best_model).step
        notify(f"The model that scored best, after step {step}, is in {run.best_model}")
    return run
