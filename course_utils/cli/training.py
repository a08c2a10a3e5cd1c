"""The commands for before, during and after a run: plan, warm-start, train and diagnose."""

import json
import os
import subprocess
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from course_utils import runs, training
from course_utils._console import notify
from course_utils.cli import options
from course_utils.cli.options import given_settings
from course_utils.models.sources import NotFromHub
from course_utils.profiles import Profile, load_profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.training.batches import batch_plan
from course_utils.training.engines import Cluster, launch_command, require_engines
from course_utils.training.starting import Destination, resolve_settings
from course_utils.training.validation import refuse_old_options


def _launch(profile: Profile, cluster: Cluster, arguments: list[str]) -> None:
    profile = fit_to_hardware(profile)
    batch_plan(profile, cluster.num_processes)
    require_engines(profile, cluster.num_processes)
    patience = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "1800"}  # or it kills them 30 s after Ctrl-C
    command = launch_command(profile, cluster, arguments)
    with subprocess.Popen(command, env=patience | os.environ) as launcher:
        with suppress(KeyboardInterrupt):  # the processes get it too, and save before they stop
            launcher.wait()
        raise Exit(launcher.wait())


def train(
    context: Context,
    profile: options.ProfileName = "auto",
    task: options.Task = None,
    dataset: options.Dataset = None,
    output_dir: options.OutputDir = None,
    max_steps: Annotated[int | None, Option(help="Optimiser steps.")] = None,
    seed: Annotated[int | None, Option(help="For the adapter, data order and sampling.")] = None,
    model_name: options.ModelName = None,
    chat_template: options.ChatTemplate = None,
    start_from: options.StartFrom = None,
    split: options.Split = None,
    difficulty: options.Difficulty = None,
    levels: options.Levels = None,
    system_prompt: options.SystemPrompt = None,
    prompt_template: options.PromptTemplate = None,
    tags: options.Tags = None,
    prompt_column: options.PromptColumn = None,
    answer_column: options.AnswerColumn = None,
    subset: options.Subset = None,
    encoding: options.Encoding = None,
    rewards: Annotated[
        list[str] | None,
        Option(
            "--reward",
            metavar="FILE.py:FUNCTION",
            help="Or a built-in name. May be repeated. Replaces the profile's rewards.",
        ),
    ] = None,
    reward_model: options.RewardModel = None,
    reward_model_label: options.RewardModelLabel = None,
    reward_weights: options.RewardWeights = None,
    batch_size: Annotated[
        int | None, Option(help="Counts prompts, not completions: per step, over all processes.")
    ] = None,
    num_epochs: Annotated[float | None, Option(help="Instead of --max-steps.")] = None,
    learning_rate: options.LearningRate = None,
    num_generations: Annotated[int | None, Option(help="The group size; 2 or more.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest completion.")] = None,
    kl_coef: Annotated[float | None, Option(help="TRL's beta; 0 for no KL penalty.")] = None,
    clip_range: Annotated[float | None, Option(help="TRL's epsilon.")] = None,
    temperature: Annotated[float | None, Option(help="For sampling; above 0.")] = None,
    top_k: Annotated[int | None, Option(help="0 keeps every token.")] = None,
    top_p: Annotated[float | None, Option(help="1 keeps every token.")] = None,
    gradient_accumulation_steps: Annotated[
        int | None, Option(help="Split each step's completions into this many passes.")
    ] = None,
    max_grad_norm: Annotated[float | None, Option(help="Gradient clipping; 0 for none.")] = None,
    warmup_steps: Annotated[float | None, Option(help="Below 1, a share of all steps.")] = None,
    logging_steps: Annotated[int | None, Option(help="Steps between log lines.")] = None,
    save_steps: Annotated[int | None, Option(help="Steps between checkpoints.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or mps.")] = None,
    trainer: Annotated[str | None, Option(help="fast, or stock for TRL's GRPOTrainer.")] = None,
    target_kl: Annotated[float | None, Option(help="Steer --kl-coef towards this KL.")] = None,
    dynamic_sampling: Annotated[
        int | None, Option(metavar="N", help="Draw again for tied groups, up to N times a batch.")
    ] = None,
    curriculum: Annotated[
        bool | None,
        Option("--curriculum/--no-curriculum", help="Choose levels by the model's pass rate."),
    ] = None,
    eval_every: Annotated[
        int | None, Option(help="Steps between evaluations on the validation split.")
    ] = None,
    keep_best: Annotated[
        bool | None,
        Option("--keep-best", help="Also keep the model that scores best on the validation split."),
    ] = None,
    use_wandb: Annotated[
        bool | None, Option("--use-wandb/--no-wandb", help="Log to Weights & Biases.")
    ] = None,
    wandb_project: Annotated[str | None, Option(help="By default, grpo-course.")] = None,
    wandb_run_name: Annotated[str | None, Option(help="By default, the run folder's.")] = None,
    engine: Annotated[str | None, Option(help="ddp, fsdp, zero2 or zero3.")] = None,
    num_processes: Annotated[
        int | None, Option(help="Start this many, over all machines, with accelerate launch.")
    ] = None,
    num_machines: Annotated[int, Option(help="Run the same command on each.")] = 1,
    machine_rank: Annotated[int, Option(help="This machine's number, from 0.")] = 0,
    main_process_ip: Annotated[str | None, Option(help="The address of machine 0.")] = None,
    main_process_port: Annotated[int, Option(help="A free port on machine 0.")] = 29500,
    vllm: Annotated[str | None, Option(help="Generate with vLLM: colocate or server.")] = None,
    assignments: options.Assignments = None,
    trust_code: options.TrustCode = False,
    overwrite: options.Overwrite = False,
    resume: options.Resume = False,
) -> None:
    """Train with GRPO. Options that are not given come from the profile."""
    settings, where = (
        given_settings(context),
        Destination(output_dir, overwrite, resume, trust_code),
    )
    if (num_processes not in (None, 1) or num_machines != 1) and "WORLD_SIZE" not in os.environ:
        place = (num_machines, machine_rank, main_process_ip, main_process_port)
        cluster = Cluster(num_machines if num_processes is None else num_processes, *place)
        _launch(resolve_settings(profile, where, **settings)[0], cluster, context.obj)
    run = training.train(profile, **vars(where), **settings)
    if os.environ.get("RANK", "0") == "0":
        print(f"The run is in {run.folder}")


_FOR_TRL = ("per_device_train_batch_size", "steps_per_generation", "generation_batch_size")


def warm_start(
    context: Context,
    profile: options.ProfileName = "auto",
    task: options.Task = None,
    dataset: options.Dataset = None,
    output_dir: options.OutputDir = None,
    warm_examples: Annotated[
        int | None, Option("--examples", help="The most demonstrations to train on, once each.")
    ] = None,
    worked_share: Annotated[
        float | None, Option(help="From 0 to 1. The rest give the answer at once.")
    ] = None,
    warm_levels: options.Levels = None,
    warm_learning_rate: options.LearningRate = None,
    warm_batch_size: Annotated[int | None, Option("--batch-size", help="Examples a step.")] = None,
    seed: Annotated[int | None, Option(help="For the adapter, and the choice of examples.")] = None,
    model_name: options.ModelName = None,
    chat_template: options.ChatTemplate = None,
    start_from: options.StartFrom = None,
    split: options.Split = None,
    difficulty: options.Difficulty = None,
    system_prompt: options.SystemPrompt = None,
    prompt_template: options.PromptTemplate = None,
    prompt_column: options.PromptColumn = None,
    answer_column: options.AnswerColumn = None,
    subset: options.Subset = None,
    encoding: options.Encoding = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or mps.")] = None,
    save_steps: Annotated[int | None, Option(help="Steps between checkpoints.")] = None,
    max_steps: Annotated[int | None, Option(help="Instead of --examples.")] = None,
    assignments: options.Assignments = None,
    trust_code: options.TrustCode = False,
    overwrite: options.Overwrite = False,
    resume: options.Resume = False,
) -> None:
    """Fine-tune on a task's demonstrations, or a file's worked solutions, before GRPO."""
    where = Destination(output_dir, overwrite, resume, trust_code)
    run = training.warm_start(profile, **vars(where), **given_settings(context))
    print(f"The run is in {run.folder}. Continue it with: grpo-course train --from {run.folder}")


def plan(
    context: Context,
    profile: options.ProfileName = "auto",
    task: options.Task = None,
    dataset: options.Dataset = None,
    measure: Annotated[
        bool, Option("--measure", help="Make a few real steps, for the signal and the time.")
    ] = False,
    model_name: options.ModelName = None,
    chat_template: options.ChatTemplate = None,
    start_from: options.StartFrom = None,
    max_steps: Annotated[int | None, Option(help="Optimiser steps.")] = None,
    learning_rate: options.LearningRate = None,
    temperature: Annotated[float | None, Option(help="For sampling; above 0.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or mps.")] = None,
    batch_size: Annotated[int | None, Option(help="Counts prompts, as in train.")] = None,
    per_device_train_batch_size: Annotated[
        int | None, Option(help="Or TRL's own, which counts completions in one pass.")
    ] = None,
    num_processes: Annotated[int, Option(help="One for each GPU.")] = 1,
    gradient_accumulation_steps: Annotated[int | None, Option(help="Passes in a step.")] = None,
    steps_per_generation: Annotated[int | None, Option(help="Passes sampled at once.")] = None,
    generation_batch_size: Annotated[int | None, Option(help="Or that, in completions.")] = None,
    num_iterations: Annotated[int | None, Option(help="Uses of each completion.")] = None,
    num_generations: Annotated[int | None, Option(help="The group size.")] = None,
    dataset_size: Annotated[int | None, Option(help="Prompts, for the steps in an epoch.")] = None,
    prompt_tokens: Annotated[int | None, Option(help="In the longest prompt.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest completion.")] = None,
    kl_coef: Annotated[float | None, Option(help="Above 0 needs a reference.")] = None,
    assignments: options.Assignments = None,
    trust_code: options.TrustCode = False,
    as_json: options.AsJson = False,
) -> None:
    """Work out the batches, and estimate the memory. Options not given come from the profile."""
    settings = given_settings(context)
    given = {name: context.params[name] for name in (*_FOR_TRL, "num_iterations")}
    settings["grpo"] |= {name: value for name, value in given.items() if value is not None}
    refuse_old_options(settings["grpo"])
    if per_device_train_batch_size and batch_size is None and gradient_accumulation_steps is None:
        settings["gradient_accumulation_steps"] = 1  # TRL's default, not the profile's batch
    sizes: dict[str, Any] = {"dataset_size": dataset_size, "prompt_tokens": prompt_tokens}
    how: dict[str, Any] = {
        "num_processes": num_processes,
        "measure": measure,
        "trust_code": trust_code,
    }
    try:
        with redirect_stdout(sys.stderr):  # a user's task may print
            result: training.Plan | training.BatchPlan = training.plan(
                profile, **sizes, **how, **settings
            )
    except NotFromHub as error:
        if model_name or measure:
            raise
        notify(f"No memory estimate: {error}")  # the batches need no network
        result = batch_plan(load_profile(profile, **settings), num_processes, dataset_size)
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)


def diagnose(
    run: Annotated[Path, Argument(help="A run folder, a checkpoint, or a trainer_state.json.")],
    as_json: options.AsJson = False,
) -> None:
    """Read a run's log, and name what is wrong with it."""
    diagnosis = runs.diagnose(run)
    print(json.dumps(diagnosis.to_dict(), indent=2) if as_json else diagnosis)
