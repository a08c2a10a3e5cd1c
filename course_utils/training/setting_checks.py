"""Mistakes in the settings that can be found before TRL or any model is loaded."""

import os
import re
from collections.abc import Collection, Mapping
from importlib.util import find_spec
from inspect import signature
from typing import Any

from course_utils.errors import CourseError, did_you_mean
from course_utils.profiles import OLD_OPTIONS, Profile
from course_utils.training.batches import BatchPlan

# GRPOConfig takes any text for these, and the trainer fails only after its first generation.
CHOICES = {
    "loss_type": ("grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"),
    "importance_sampling_level": ("token", "sequence"),
    "scale_rewards": ("group", "batch", "none"),
    "multi_objective_aggregation": ("sum_then_normalize", "normalize_then_sum"),
}
_LOGGERS = {"azure_ml": "azureml", "flyte": "flytekit"} | {
    name: name
    for name in (
        "tensorboard",
        "wandb",
        "trackio",
        "mlflow",
        "comet_ml",
        "neptune",
        "clearml",
        "codecarbon",
        "dagshub",
        "dvclive",
        "swanlab",
        "kubeflow",
    )
}


def refuse_old_options(names: Collection[str]) -> None:
    for name in names:
        if name in OLD_OPTIONS:
            raise CourseError(f"GRPOConfig has no '{name}' today. {OLD_OPTIONS[name]}")


def require_known_choices(settings: Mapping[str, Any]) -> None:
    for name, known in CHOICES.items():
        value = settings.get(name, known[0])
        if value == "gspo":
            raise CourseError("GSPO is loss_type=grpo with importance_sampling_level=sequence.")
        if value not in known and not (name == "scale_rewards" and value in (True, False)):
            raise CourseError(
                f"There is no {name} {value!r}.{did_you_mean(str(value), known)} "
                f"Choose from {', '.join(known)}."
            )


def require_valid_stages(stages: Mapping[int, int], group_size: int, pass_size: int) -> None:
    """Refuse a stage whose group size cannot be made from the full groups.

    A stage keeps every k-th row, so k must divide both a group and a pass.
    """
    sizes = range(2, group_size + 1)
    valid = [g for g in sizes if group_size % g == 0 and pass_size % (group_size // g) == 0]
    for step, size in stages.items():
        if step < 0 or size not in valid:
            raise CourseError(
                f"Groups of {group_size}, in passes of {pass_size}, cannot become {size} after "
                f"step {step}. Give a step from 0 up, and a size from {', '.join(map(str, valid))}."
            )


def require_installed(package: str, purpose: str, requirement: str) -> None:
    if find_spec(package) is None:
        raise CourseError(f"{purpose} needs {package}: pip install {requirement}")


def _require_wandb() -> None:
    require_installed("wandb", "--use-wandb", "wandb")
    if os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
        return
    import wandb

    # It would stop and ask, after the model had loaded. Colab's version has no `prompt`.
    can_try = "prompt" in signature(wandb.login).parameters
    if not (wandb.login(prompt=False) if can_try else wandb.api.api_key):
        raise CourseError("Run `wandb login`, or set WANDB_MODE=offline to keep the log here.")


def _require_loggers(report_to: str | Collection[str]) -> None:
    for name in [report_to] if isinstance(report_to, str) else report_to:
        if name == "tensorboard" and find_spec("tensorboardX"):
            continue
        if name not in ("none", "all"):
            if name not in _LOGGERS:
                raise CourseError(f"There is no report_to '{name}'.{did_you_mean(name, _LOGGERS)}")
            require_installed(_LOGGERS[name], f"report_to={name}", _LOGGERS[name])


def refuse_idle_settings(profile: Profile) -> None:
    """Refuse settings that GRPOConfig accepts, but that nothing would read."""
    given, loss = profile.grpo, profile.grpo.get("loss_type")
    needs = {
        "resume_from_checkpoint": "Use --resume, or --from for a new run.",
        "model_init_kwargs": "The course loads the model. Use precision and load_in_4bit.",
        "do_train|do_predict": "Remove it.",
    }
    if not profile.evaluates:
        needs["do_eval|eval_steps|eval_on_start|num_generations_eval"] = "Add --eval-every."
    if profile.vllm == "off" and not given.get("use_vllm"):
        needs["vllm_.*"] = "Add --vllm."
    if loss != "sapo":
        needs["sapo_.*"] = "Add loss_type=sapo."
    if loss != "vespo":
        needs["vespo_.*"] = "Add loss_type=vespo."
    if not given.get("sync_ref_model"):
        needs["ref_model_.*"] = "Add sync_ref_model=true."
    if given.get("max_steps", profile.max_steps or -1) > 0:
        needs["num_train_epochs"] = "A number of steps is set, and that wins. Use --num-epochs."
    for name in given:
        for pattern, remedy in needs.items():
            if re.fullmatch(pattern, name):
                raise CourseError(f"The setting {name} would do nothing here. {remedy}")


def check_settings(profile: Profile, plan: BatchPlan) -> None:
    refuse_old_options(profile.grpo)
    require_known_choices(profile.grpo)
    require_valid_stages(
        profile.group_size_stages, plan.num_generations, plan.per_device_train_batch_size
    )
    if profile.refresh_reference_every and not profile.grpo.get("beta", profile.kl_coef):
        raise CourseError("With no KL penalty there is no reference to refresh. Set --kl-coef.")
    if profile.grpo.get("load_best_model_at_end") and "save_strategy" not in profile.grpo:
        every = profile.grpo.get("eval_steps", profile.eval_every)
        if every and every % profile.save_steps:
            raise CourseError("A best model between checkpoints would be lost. Use --keep-best.")
    _require_loggers(profile.grpo.get("report_to") or ())
    if profile.use_wandb:
        _require_wandb()
    elif profile.wandb_project or profile.wandb_run_name:
        raise CourseError("Nothing is sent to Weights & Biases unless you also give --use-wandb.")
