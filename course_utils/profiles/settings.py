"""Every setting of a run, with the values it may take, and the names that are out of date."""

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
    """A model, its data and a recipe. docs/settings.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    description: str = ""

    model_name: str = Field(min_length=1)
    start_from: str | None = Field(None, min_length=1)  # a run, whose weights are trained further
    chat_template: str | None = Field(None, min_length=1)  # in place of the model's own
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Precision = "fp32"
    load_in_4bit: bool = False
    activation_checkpointing: bool = False
    attention: Literal["auto", "sdpa", "eager", "flash_attention_2"] = "auto"
    lora_rank: int = Field(8, ge=0)  # 0 trains every weight
    lora_alpha: int = Field(16, gt=0)
    lora_targets: Literal["all-linear"] | list[str] = "all-linear"
    lora_dropout: float = Field(0.0, ge=0, lt=1)

    task: str | None = Field(None, min_length=1)  # without one, the next two blocks build it
    dataset: str = Field("builtin", min_length=1)
    split: str | None = None
    difficulty: Difficulty = "medium"
    levels: list[int] = []  # of the rows to train on; all if empty
    system_prompt: str | None = ""  # None is the task's own
    prompt_template: str | None = None
    tags: tuple[str, str] | None = None  # the reasoning's and the answer's
    prompt_column: str | None = None
    answer_column: str | None = None
    subset: str | None = None
    encoding: str | None = None
    exact_text: bool | None = None

    rewards: list[str] = ["correctness"]
    reward_model: str | None = None
    reward_model_label: str | None = None
    reward_weights: list[float] = []  # for the rewards and then the reward model; 1 each if empty
    target_length: int = Field(50, gt=0)

    warm_start: bool = False  # whether `train` begins with one
    warm_examples: int = Field(1000, gt=0)
    warm_levels: list[int] = []  # `levels` if empty
    worked_share: float = Field(1.0, ge=0, le=1)
    warm_same_questions: bool = False  # whether unworked examples repeat the worked ones' questions
    warm_batch_size: int = Field(8, gt=0)
    warm_learning_rate: float | None = Field(None, gt=0)
    warm_relative_rate: float | None = Field(None, gt=0)

    batch_size: int = Field(4, gt=0)  # prompts per optimiser step, over all processes
    num_generations: int = Field(8, ge=2)
    micro_batch_size: int = Field(8, gt=0)  # most completions in one backward pass
    gradient_accumulation_steps: int | None = Field(None, gt=0)
    max_new_tokens: int = Field(256, gt=0)
    temperature: float = Field(1.0, gt=0)
    top_k: int = Field(0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)

    kl_coef: float = Field(0.0, ge=0)
    target_kl: float | None = Field(None, gt=0)  # steer kl_coef towards this KL
    refresh_reference_every: int | None = Field(None, gt=0)
    group_size_stages: dict[int, int] = {}  # after this many steps, this group size
    dynamic_sampling: int = Field(0, ge=0)  # the most times that tied groups are drawn again
    curriculum: bool = False
    clip_range: float = Field(0.2, gt=0)
    learning_rate: float | None = Field(None, gt=0)  # None is worked out for the model
    relative_rate: float | None = Field(None, gt=0)  # that rate over the size of the weights
    lr_schedule: Literal["linear", "cosine", "constant_with_warmup"] = "linear"
    warmup_steps: float = Field(0, ge=0)  # below 1, a share of all steps
    max_grad_norm: float = Field(1.0, ge=0)
    max_steps: int | None = Field(None, gt=0)
    num_epochs: float = Field(1, gt=0)  # used when max_steps is not set
    seed: int = Field(0, ge=0, lt=2**32)

    trainer: Literal["fast", "stock"] = "fast"
    rough_products: bool = False  # bf16 matrix products, on a CPU that has instructions for them
    engine: Engine = "auto"
    vllm: Literal["off", "colocate", "server"] = "off"
    use_wandb: bool = False
    wandb_project: str | None = None
    wandb_run_name: str | None = None
    eval_every: int | None = Field(None, gt=0)  # steps between looks at the validation split
    keep_best: bool = False  # also save the model that scores best on the validation split
    stop_on_collapse: bool = True
    eval_prompts: int = Field(32, gt=0)
    logging_steps: int = Field(1, gt=0)
    save_steps: int = Field(50, gt=0)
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
