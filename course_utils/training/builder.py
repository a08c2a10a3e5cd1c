"""From a recipe to a trainer, by way of the configs that TRL and PEFT take."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import fields
from pathlib import Path
from typing import Any

from datasets import Dataset
from peft import LoraConfig, PeftModel
from trl import GRPOConfig, GRPOTrainer

from course_utils._console import notify
from course_utils.data import Row
from course_utils.errors import CourseError, did_you_mean, first_line
from course_utils.fast.limits import PICTURE_ARCHITECTURE
from course_utils.fast.pictures import ENCODER, encoders_weights
from course_utils.models.loader import end_token_ids, load_policy
from course_utils.models.pictures import processor_for
from course_utils.models.reward_model import rubric_of
from course_utils.models.tool_chat import allow_tool_calls, allow_tools_in
from course_utils.profiles import Profile
from course_utils.profiles.hardware import fit_to_hardware
from course_utils.rewards.completions import tags_in_use
from course_utils.tasks.recipe import Recipe
from course_utils.training.batches import batch_plan
from course_utils.training.engines import engine_asked_for, require_running
from course_utils.training.fast_trainer import FastGRPOTrainer
from course_utils.training.gpu_defaults import require_c_compiler, use_one_gpu
from course_utils.training.groups import follow_pass_rate, redraw_tied_groups
from course_utils.training.guards import check_trainer, refuse_stripped_tags
from course_utils.training.rates import with_rate
from course_utils.training.schedules import refresh_reference, shrink_groups, steer_kl
from course_utils.training.setting_checks import refuse_old_options
from course_utils.training.stops import advice_on_memory
from course_utils.training.trl_hooks import fresh_environments

_VLLM_PROMPT_TOKENS = 2048
_SET_ELSEWHERE = {
    "output_dir": "Use --output-dir.",
    "hub_token": "It would be saved with the run; use `hf auth login`.",
}


def _optional_settings(profile: Profile, rows_in_a_step: int) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if profile.evaluates:
        # A GPU samples a whole step's rows in about the time of one group.
        rows = profile.micro_batch_size if profile.device == "cpu" else rows_in_a_step
        groups = max(rows // profile.num_generations, 1)
        settings["per_device_eval_batch_size"] = groups * profile.num_generations
    if profile.eval_every:
        settings |= {"eval_strategy": "steps", "eval_steps": profile.eval_every}
        settings["eval_on_start"] = True
    if profile.vllm != "off":
        settings |= {"use_vllm": True, "vllm_mode": profile.vllm}
    if profile.vllm == "colocate":  # or it wants room for the model's whole context
        settings["vllm_max_model_length"] = _VLLM_PROMPT_TOKENS + profile.max_new_tokens
    if profile.use_wandb:
        settings |= {"report_to": "wandb", "run_name": profile.wandb_run_name}
    return settings


def _check_names(names: Collection[str]) -> None:
    refuse_old_options(names)
    known = {field.name for field in fields(GRPOConfig) if field.init}
    for name in names:
        if name in _SET_ELSEWHERE:
            raise CourseError(f"{name} cannot be set this way. {_SET_ELSEWHERE[name]}")
        if name not in known:
            hint = did_you_mean(name, [*known, *Profile.model_fields])
            raise CourseError(
                f"Neither a profile nor GRPOConfig has '{name}'.{hint or ' Remove it.'}"
            )


def trl_settings(profile: Profile) -> dict[str, Any]:
    """The profile under GRPOConfig's own names."""
    _check_names(profile.grpo)
    plan = batch_plan(profile)
    settings = {
        "per_device_train_batch_size": plan.per_device_train_batch_size,
        "gradient_accumulation_steps": plan.gradient_accumulation_steps,
        "num_generations": profile.num_generations,
        "max_completion_length": profile.max_new_tokens,
        "reward_weights": profile.reward_weights or None,
        "temperature": profile.temperature,
        "top_k": profile.top_k,
        "top_p": profile.top_p,
        "beta": profile.kl_coef,
        "epsilon": profile.clip_range,
        "learning_rate": with_rate(profile).learning_rate,
        "lr_scheduler_type": profile.lr_schedule,
        "warmup_steps": profile.warmup_steps,
        "max_grad_norm": profile.max_grad_norm,
        "max_steps": profile.max_steps or -1,
        "num_train_epochs": profile.num_epochs,
        "seed": profile.seed,
        "logging_steps": profile.logging_steps,
        "save_steps": profile.save_steps,
        "save_total_limit": 2,
        "use_cpu": profile.device == "cpu",
        "bf16": profile.precision == "bf16",
        "fp16": profile.precision == "fp16",
        "activation_checkpointing": profile.activation_checkpointing,
        "disable_dropout": not profile.lora_dropout,
        "disable_tqdm": True,
        "report_to": "none",
        **_optional_settings(profile, plan.per_device_train_batch_size * plan.steps_per_generation),
    }
    return settings | profile.grpo


def grpo_config(profile: Profile, output_dir: str | Path) -> GRPOConfig:
    """Make TRL's `GRPOConfig` from a profile, fitted to this machine."""
    profile = fit_to_hardware(profile)
    settings = trl_settings(profile)
    require_c_compiler(profile.device)
    try:
        return use_one_gpu(GRPOConfig(str(output_dir), **settings))
    except (ValueError, TypeError) as error:
        raise CourseError(f"GRPOConfig refuses these settings: {first_line(error)}") from error


def lora_config(profile: Profile) -> LoraConfig | None:
    """Return PEFT's config for the profile's adapter, or None for a full fine-tune."""
    if not profile.lora_rank:
        return None
    return LoraConfig(
        r=profile.lora_rank,
        lora_alpha=profile.lora_alpha,
        target_modules=profile.lora_targets,
        lora_dropout=profile.lora_dropout,
        task_type="CAUSAL_LM",
    )


def as_dataset(rows: list[Row]) -> Any:
    """A dataset that gives back these very rows.

    Arrow would give every row the same nested keys, and the same type of number. So it stores
    only the rows' numbers.
    """

    def look_up(batch: dict[str, list[int]]) -> dict[str, list[Any]]:
        return {name: [deepcopy(rows[n].get(name)) for n in batch[name]] for name in batch}

    numbers = list(range(len(rows)))
    return Dataset.from_dict(dict.fromkeys(rows[0], numbers)).with_transform(look_up)


def _add_helpers(trainer: Any, profile: Profile) -> None:
    if profile.target_kl and trainer.beta:
        steer_kl(trainer, profile.target_kl)
    if profile.refresh_reference_every:
        refresh_reference(trainer, profile.refresh_reference_every)
    if profile.curriculum:
        follow_pass_rate(trainer)
    if profile.dynamic_sampling:
        redraw_tied_groups(trainer, profile.dynamic_sampling)
    if profile.group_size_stages:
        shrink_groups(trainer, profile.group_size_stages)
    if engine := engine_asked_for(profile):
        require_running(trainer, engine)


def _freeze_the_encoder(model: Any, adapter: LoraConfig | None) -> None:
    """Leave only the text model to be trained, so that each picture is encoded once."""
    if adapter:
        adapter.exclude_modules = ENCODER
    for name, weight in encoders_weights(model).items():
        if "lora_" not in name:
            weight.requires_grad_(False)


def build_trainer(recipe: Recipe, rows: list[Row], held_out: list[Row], folder: Path) -> Any:
    """Build the trainer for a recipe. Every setting of its profile takes effect here."""
    profile, task = recipe.profile, recipe.task
    config, dataset = grpo_config(profile, folder), as_dataset(rows)
    if profile.lora_rank and "save_total_limit" not in profile.grpo:
        config.save_total_limit = None  # an adapter is small, and any of them may be the last good
    with advice_on_memory("loading"):
        model, tokenizer = load_policy(profile)
        if toolbox := task.toolbox:
            allow_tool_calls(tokenizer, toolbox.tools_of(toolbox.new_environment()))
            config.max_tool_calling_iterations = toolbox.limits.turns
        allow_tools_in(tokenizer, [row["prompt"] for row in rows + held_out])
        tags = tags_in_use(tokenizer, rows[0]["prompt"], task.chat_template_kwargs, task.tags)
        rubric = rubric_of(recipe, end_token_ids(model, tokenizer), tags)  # by `Task.rubric`
        config.reward_weights = rubric.weights
        if not profile.lora_rank and config.beta and config.device.type == "cuda":
            # TRL loads the reference again by name, and would spread it over every GPU in sight.
            config.model_init_kwargs = {"device_map": None}
        adapter, processor = None if isinstance(model, PeftModel) else lora_config(profile), None
        if model.config.model_type == PICTURE_ARCHITECTURE:
            processor = processor_for(tokenizer)
            _freeze_the_encoder(model, adapter)
        # TRL rounds an adapter on 4-bit weights to bf16, so its exact values are kept here.
        exact = {weight: weight.data for weight in model.parameters() if weight.requires_grad}
        try:
            trainer = (FastGRPOTrainer if profile.trainer == "fast" else GRPOTrainer)(
                model=model,
                processing_class=processor or tokenizer,
                reward_funcs=list(rubric.functions),
                train_dataset=dataset,
                eval_dataset=as_dataset(held_out) if held_out else None,
                args=config,
                **toolbox.trl_arguments(),
                peft_config=adapter,
            )
        except (ValueError, ConnectionError, NotImplementedError) as error:
            raise CourseError(f"TRL cannot start with this: {first_line(error)}") from error
    if profile.load_in_4bit:
        for weight, values in exact.items():
            weight.data = values
    trainer.reward_func_names = list(rubric.names)
    if tags.prefilled and trainer.is_world_process_zero():
        notify(
            f"The chat template opens {tags.markers[0]} itself, so replies begin inside it. The "
            "check and the built-in rewards allow for that. Your own rewards will not see that tag."
        )
    refuse_stripped_tags(trainer, tags)
    if task.environment:
        fresh_environments(trainer)
    check_trainer(trainer)
    _add_helpers(trainer, profile)
    return trainer
