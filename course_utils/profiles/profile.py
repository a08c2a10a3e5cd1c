"""A profile: every setting of a run with the values it may take, and the names that are gone."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from course_utils.errors import CourseError, did_you_mean

_TRAINER = "It is not a setting, but GRPOTrainer's argument"

OLD_OPTIONS = {
    "group_size": "Use num_generations.",
    "num_generations_per_prompt": "Use num_generations.",
    "mini_batch_size": "Use per_device_train_batch_size, which counts completions.",
    "batch_size": "Use generation_batch_size: prompts times the group size.",
    "kl_coef": "Use beta.",
    "clip_range": "Use epsilon.",
    "ppo_epochs": "Use num_iterations.",
    "max_new_tokens": "Use max_completion_length.",
    "num_epochs": "Use num_train_epochs.",
    "warmup_ratio": "Use warmup_steps, which takes a fraction too.",
    "evaluation_strategy": "Use eval_strategy, or this course's eval_every.",
    "vllm_device": "Use vllm_mode, and CUDA_VISIBLE_DEVICES to place a server.",
    "use_wandb": 'Use report_to="wandb".',
    "max_prompt_length": "It has gone: a prompt cut short loses its meaning. Filter the data.",
    "target_kl": "TRL never tunes beta. Use this course's steer_kl, or --target-kl.",
    "gamma": "GRPO has no discount: every token gets its completion's advantage. Remove it.",
    "overwrite_output_dir": "It has gone. Choose another folder, or use --overwrite.",
    "reward_fn": f"{_TRAINER} reward_funcs.",
    "reward_model": f"{_TRAINER} reward_funcs.",
    "tokenizer": f"{_TRAINER} processing_class.",
    "config": f"{_TRAINER} args.",
    "ref_model": "The trainer makes its own reference when beta is above 0. Remove it.",
    "load_in_4bit": f"{_TRAINER} quantization_config.",
    "torch_dtype": "Load the model with dtype=, or use this course's precision.",
}


Difficulty = Literal["easy", "medium", "hard"]
Precision = Literal["fp32", "fp16", "bf16"]
Engine = Literal["auto", "ddp", "fsdp", "zero2", "zero3"]

READ_SETTINGS = ("prompt_column", "answer_column", "subset", "encoding", "exact_text")
OF_A_TASK = {
    *("dataset", "split", "system_prompt", "prompt_template", "tags", *READ_SETTINGS),
    *("levels", "warm_levels"),
    *("rewards", "reward_model", "reward_model_label", "reward_weights"),
}
# Each rate, and the setting from which it is worked out for another model.
RELATIVE_RATES = {"learning_rate": "relative_rate", "warm_learning_rate": "warm_relative_rate"}
_WHY = {
    "num_generations": "GRPO compares completions of one prompt, so a group needs 2 or more.",
    "temperature": "GRPO learns from varied samples; try 0.7 to 1.0.",
}


class Profile(BaseModel):
    """A model, its data and how it is trained. docs/settings.md describes each field.

    A field with a `description` also has a flag on the command line, and that is its help.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    description: str = ""

    model_name: str = Field(min_length=1, description="A Hub id, a folder, or 'tiny'.")
    start_from: str | None = Field(
        None, min_length=1, description="Train this run or adapter further."
    )
    chat_template: str | None = Field(
        None, min_length=1, description="For a base model: plain, chatml or a Jinja file."
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        "auto", description="auto, cpu, cuda or mps."
    )
    precision: Precision = "fp32"
    load_in_4bit: bool = False
    activation_checkpointing: bool = False
    attention: Literal["auto", "sdpa", "eager", "flash_attention_2"] = "auto"
    lora_rank: int = Field(8, ge=0)  # 0 trains every weight
    lora_alpha: int = Field(16, gt=0)
    lora_targets: Literal["all-linear"] | list[str] = "all-linear"
    lora_dropout: float = Field(0.0, ge=0, lt=1)

    task: str | None = Field(
        None, min_length=1, description="A built-in task's name, or yours as FILE.py:task."
    )
    dataset: str = Field(
        "builtin",
        min_length=1,
        description="A built-in task, a Hub dataset, or a CSV, JSON, Parquet, Excel or text file.",
    )
    split: str | None = Field(
        None,
        description="train, validation, test, or for builtin familiar. Without it, a whole file.",
    )
    difficulty: Difficulty = Field(
        "medium", description="Of the built-in problems: easy, medium or hard."
    )
    levels: list[int] = Field([], description="Keep rows with this `level`. May be repeated.")
    system_prompt: str | None = Field("", description="The system message; '' for none.")
    prompt_template: str | None = Field(
        None, description="Makes the prompt from columns: 'Use {numbers} to make {target}.'"
    )
    tags: tuple[str, str] | None = Field(
        None, description="Your own names for the reasoning tag and the answer tag."
    )
    prompt_column: str | None = Field(None, description="If it has none of the usual names.")
    answer_column: str | None = Field(
        None, description="If it has none of the usual names; '' for data without answers."
    )
    subset: str | None = Field(
        None, description="A workbook's sheet, or a Hub dataset's configuration."
    )
    encoding: str | None = Field(None, description="Of a text file, if it is not detected.")
    exact_text: bool | None = None

    rewards: list[str] = Field(
        ["correctness"],
        description="FILE.py:FUNCTION or a built-in name. Repeatable. Replaces other rewards.",
    )
    reward_model: str | None = Field(
        None, description="A sequence classifier: a Hub id or a folder."
    )
    reward_model_label: str | None = Field(
        None, description="The label to reward, if it has several."
    )
    reward_weights: list[float] = Field(
        [],
        description="Once for each reward and then the reward model, in order. By default, 1 each.",
    )
    target_length: int = Field(50, gt=0)

    warm_start: bool = False  # whether `train` begins with one
    warm_examples: int = Field(
        1000, gt=0, description="The most demonstrations to train on, once each."
    )
    warm_levels: list[int] = Field([], description="Keep rows with this `level`. May be repeated.")
    worked_share: float = Field(
        1.0,
        ge=0,
        le=1,
        description="The share of examples that show working. The rest only answer.",
    )
    warm_same_questions: bool = False  # whether unworked examples repeat the worked ones' questions
    warm_batch_size: int = Field(8, gt=0, description="Examples a step.")
    warm_learning_rate: float | None = Field(
        None, gt=0, description="At its peak. By default, it suits the model."
    )
    warm_relative_rate: float | None = Field(None, gt=0)

    batch_size: int = Field(
        4, gt=0, description="Counts prompts, not completions: per step, over all processes."
    )
    num_generations: int = Field(8, ge=2, description="The group size; 2 or more.")
    micro_batch_size: int = Field(8, gt=0)  # most completions in one backward pass
    gradient_accumulation_steps: int | None = Field(
        None, gt=0, description="Split each step's completions into this many passes."
    )
    max_new_tokens: int = Field(256, gt=0, description="The longest completion.")
    temperature: float = Field(1.0, gt=0, description="For sampling; above 0.")
    top_k: int = Field(0, ge=0, description="0 keeps every token.")
    top_p: float = Field(1.0, gt=0, le=1, description="1 keeps every token.")

    kl_coef: float = Field(0.0, ge=0, description="TRL's beta; 0 for no KL penalty.")
    target_kl: float | None = Field(None, gt=0, description="Steer --kl-coef towards this KL.")
    refresh_reference_every: int | None = Field(None, gt=0)
    group_size_stages: dict[int, int] = {}  # after this many steps, this group size
    dynamic_sampling: int = Field(
        0, ge=0, description="Draw again for tied groups, up to this many times a batch."
    )
    curriculum: bool = Field(False, description="Choose levels by the model's pass rate.")
    clip_range: float = Field(0.2, gt=0, description="TRL's epsilon.")
    learning_rate: float | None = Field(
        None, gt=0, description="At its peak. By default, it suits the model."
    )
    relative_rate: float | None = Field(None, gt=0)  # that rate over the size of the weights
    lr_schedule: Literal["linear", "cosine", "constant_with_warmup"] = "linear"
    warmup_steps: float = Field(0, ge=0, description="Below 1, a share of all steps.")
    max_grad_norm: float = Field(1.0, ge=0, description="Gradient clipping; 0 for none.")
    max_steps: int | None = Field(None, gt=0, description="Optimiser steps.")
    num_epochs: float = Field(1, gt=0, description="Instead of --max-steps.")
    seed: int = Field(
        0, ge=0, lt=2**32, description="For the adapter, the order of the data, and sampling."
    )

    trainer: Literal["fast", "stock"] = Field(
        "fast", description="fast, or stock for TRL's GRPOTrainer."
    )
    rough_products: bool = False  # bf16 matrix products, on a CPU that has instructions for them
    engine: Engine = Field("auto", description="ddp, fsdp, zero2 or zero3.")
    vllm: Literal["off", "colocate", "server"] = Field(
        "off", description="Generate with vLLM: colocate or server."
    )
    use_wandb: bool = Field(False, description="Log to Weights & Biases.")
    wandb_project: str | None = Field(None, description="By default, grpo-course.")
    wandb_run_name: str | None = Field(None, description="By default, the run folder's.")
    eval_every: int | None = Field(
        None, gt=0, description="Steps between evaluations on the validation split."
    )
    keep_best: bool = Field(
        False, description="Also keep the model that scores best on the validation split."
    )
    stop_on_collapse: bool = True
    eval_prompts: int = Field(32, gt=0)
    logging_steps: int = Field(1, gt=0, description="Steps between log lines.")
    save_steps: int = Field(50, gt=0, description="Steps between checkpoints.")
    quickstart_steps: int = Field(100, gt=0)
    eval_rows: int = Field(300, gt=0)
    eval_max_new_tokens: int = Field(256, gt=0)

    grpo: dict[str, Any] = {}  # any other GRPOConfig field

    @model_validator(mode="before")
    @classmethod
    def _a_task_brings_its_own_data_and_rewards(cls, settings: Any) -> Any:
        if task := isinstance(settings, dict) and settings.get("task"):
            return {"dataset": task, "system_prompt": None, "rewards": []} | settings
        return settings

    @field_validator("lora_rank")
    @classmethod
    def _four_bit_weights_cannot_be_trained(cls, rank: int, info: ValidationInfo) -> int:
        if not rank and info.data.get("load_in_4bit"):
            raise PydanticCustomError("frozen_weights", "4-bit weights need an adapter; try 8")
        return rank

    @field_validator("reward_weights")
    @classmethod
    def _one_weight_for_each_reward(cls, weights: list[float], info: ValidationInfo) -> list[float]:
        count = len(info.data.get("rewards", weights)) + bool(info.data.get("reward_model"))
        if weights and len(weights) != count and (count or not info.data.get("task")):
            raise PydanticCustomError(
                "weights", "give one for each of the {n} reward(s)", {"n": count}
            )
        return weights

    @classmethod
    def checked(cls, settings: dict[str, Any]) -> Self:
        """Build a profile, with a short message for the first setting that is wrong."""
        try:
            return cls.model_validate(
                {k: str(v) if isinstance(v, Path) else v for k, v in settings.items()}
            )
        except ValidationError as error:
            problem = error.errors()[0]
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden" and name in OLD_OPTIONS:
            raise CourseError(f"'{name}' is from older tutorials. {OLD_OPTIONS[name]}")
        if problem["type"] == "extra_forbidden":
            raise CourseError(
                f"There is no setting '{name}'.{did_you_mean(name, cls.model_fields)} "
                "GRPOConfig's own fields go under 'grpo'."
            )
        if problem["type"] == "missing":
            raise CourseError(f'The profile has no {name}. Set it, or add base = "cpu".')
        rule = problem["msg"].replace("Input should", "it must")
        raise CourseError(
            f"{name} cannot be {problem['input']!r}: {rule}. {_WHY.get(name, '')}".strip()
        )

    @property
    def starting_point(self) -> str:
        """The run or the model whose weights are to be trained."""
        return self.start_from or self.model_name

    @property
    def evaluates(self) -> bool:
        """Whether the run looks at the validation split as it trains."""
        return bool(self.eval_every) or self.grpo.get("eval_strategy", "no") != "no"

    def _rates_after(self, changes: dict[str, Any]) -> dict[str, None]:
        """The settings of the rates that these changes leave out of date."""
        is_new_model = changes.get("model_name", self.model_name) != self.model_name
        is_new_method = bool(changes.get("lora_rank", self.lora_rank)) != bool(self.lora_rank)
        outdated = []
        for rate, relative in RELATIVE_RATES.items():
            was_for_another = getattr(self, relative) and (is_new_model or is_new_method)
            if rate in changes:
                outdated.append(relative)
            elif relative in changes or was_for_another:
                outdated.append(rate)
        return dict.fromkeys(outdated)

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some settings changed. A change of None is ignored.

        Naming `rewards` or a `reward_model` replaces all the rewards, and their weights. Naming
        another `task` replaces the data, the prompt and the rewards. Naming another model unsets
        a learning rate that was chosen for this one, but not a rate that the user gave.
        """
        changes = {name: value for name, value in changes.items() if value is not None}
        if "num_epochs" in changes:
            changes.setdefault("max_steps", None)
        if changes.keys() & {"rewards", "reward_model"}:  # a new set takes the old one's place
            changes = {"rewards": [], "reward_model": None, "reward_weights": []} | changes
        if isinstance(changes.get("grpo"), dict):
            changes["grpo"] = self.grpo | changes["grpo"]
        changes = self._rates_after(changes) | changes
        is_new_task = changes.get("task", self.task) != self.task
        return self.checked(self.model_dump(exclude=OF_A_TASK if is_new_task else None) | changes)
