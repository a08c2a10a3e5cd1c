import inspect
from dataclasses import fields

import pytest
from trl import GRPOConfig, GRPOTrainer

from course_utils import CourseError
from course_utils.profiles import OLD_OPTIONS
from course_utils.training import check_trainer, train
from course_utils.training.setting_checks import CHOICES
from tests.small_models import small_model
from tests.training.rollouts import build


@pytest.fixture
def trainer_with(tiny, tmp_path):
    return lambda **how: build(GRPOTrainer, *small_model("llama", tiny), tmp_path, **how)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"loss_type": "dr-grpo"}, "Did you mean 'dr_grpo'"),
        ({"loss_type": "gspo"}, "importance_sampling_level=sequence"),
        ({"gradient_accumulation_steps": 8}, "4 row.* takes 8"),
        ({"rewards": lambda completions, answer, **_: 0}, "answer"),
        ({"generation_kwargs": {"suppress_tokens": [1]}}, "never stops"),
        ({"generation_kwargs": {"eos_token_id": 10**6}}, "never stops"),
    ],
)
def test_a_trainer_that_cannot_work_is_refused(trainer_with, how, message):
    with pytest.raises(CourseError, match=message):
        check_trainer(trainer_with(**how))


def test_frozen_weights_and_an_added_pad_token(trainer_with):
    trainer = trainer_with()
    check_trainer(trainer)
    trainer.processing_class.add_special_tokens({"pad_token": "[PAD]"})
    with pytest.raises(CourseError, match="pad token"):
        check_trainer(trainer)
    trainer.model.requires_grad_(False)
    with pytest.raises(CourseError, match="is_trainable"):
        check_trainer(trainer)


@pytest.mark.parametrize("is_expected", [False, True])
def test_a_run_that_teaches_brevity_need_not_hear_of_it(trainer_with, is_expected, capsys):
    trainer = trainer_with(max_completion_length=1, max_steps=1, fixed=False)
    check_trainer(trainer, expect_cut_off=is_expected)
    trainer.train()
    assert ("cut off" in capsys.readouterr().err) != is_expected


def test_a_column_that_is_looked_up_and_missing(trainer_with):
    check_trainer(trainer := trainer_with(rewards=lambda **columns: columns["gold"]))
    with pytest.raises(CourseError, match=r"'gold'.* prompt, question"):
        trainer.train()


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [
        ({}, []),
        ({"max_new_tokens": 2}, ["cut off", "tied"]),
        ({"rewards": ["strict_format"]}, ["tied"]),
    ],
)
def test_the_first_batch_is_looked_at(settings, warnings, capsys):
    train("tiny", max_steps=2, **settings)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning")]
    assert len(lines) == len(warnings) and all(map(str.__contains__, lines, warnings))


def test_every_choice_that_we_allow_is_one_that_trl_knows():
    source = inspect.getsource(GRPOTrainer)
    assert all(f'"{value}"' in source for values in CHOICES.values() for value in values)


def test_old_options_are_gone_and_their_replacements_exist():
    names = {field.name for field in fields(GRPOConfig)}
    arguments = set(inspect.signature(GRPOTrainer).parameters)
    assert not OLD_OPTIONS.keys() & (names | arguments)
    advised = {word.strip(".,:") for advice in OLD_OPTIONS.values() for word in advice.split()}
    ours = {"eval_every", "steer_kl", "CUDA_VISIBLE_DEVICES", 'report_to="wandb"'}
    assert {word for word in advised if "_" in word} - ours <= names | arguments


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set max_prompt_length=64", "Filter the data"),
        ("--group-size 4", "num_generations"),
        ("--warmup_ratio=0.1", "warmup_steps"),
        ("--set loss_type=dappo", "Did you mean 'dapo'"),
        ("--target-kl 0.1", "--kl-coef"),
        ("--set refresh_reference_every=5", "--kl-coef"),
        ('--set group_size_stages={"5":3}', "2, 4, 8"),
        ("--wandb-project mine", "--use-wandb"),
        ("--set attention=flash_attention_2", "Ampere"),
        ("--engine ddp", "only one process"),
        ("--engine fsdp --num-processes 2", "plain DDP"),
        ("--engine zero3", "needs GPUs"),
        ("--engine zero4", "engine cannot be"),
        ("--vllm colocate", "--vllm off"),
        ("--num-processes 2 --num-machines 2", "--main-process-ip"),
        ("--num-processes 3", "--batch-size 3 or 6"),
    ],
)
def test_mistakes_end_in_one_line_and_leave_nothing(flags, message, cli, tmp_path):
    status, _, error = cli("train", "--profile", "tiny", "--device", "cpu", *flags.split())
    assert status == 1 and message in error and error.count("\n") == 1
    assert not any(tmp_path.iterdir())
