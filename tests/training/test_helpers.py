"""Steering β, refreshing the reference, shrinking the group, and the options of `train`."""

import math
from statistics import fmean

import pytest
import torch
from peft import get_peft_model

from course_utils import CourseError
from course_utils.models.loader import load_base
from course_utils.profiles import Hardware, hardware, load_profile
from course_utils.training import lora_config, steered_beta, train


def column(run, name):
    return [entry[name] for entry in run.metrics()]


def test_one_step_of_steering():
    def after(kl, last_kl):
        return steered_beta(0.1, kl, last_kl, target=0.5)

    assert after(0, 0) < after(0.4, 0.4) < after(0.5, 0.5) == 0.1 < after(0.6, 0.6)
    assert after(0.45, 0.3) > 0.1  # still under the target, but climbing fast
    assert after(math.nan, 1e9) == after(1e9, 1e9) == pytest.approx(0.1 * math.exp(0.3))


@pytest.mark.parametrize(
    ("beta", "target"), [(0.05, 0.01), pytest.param(3.0, 0.06, marks=pytest.mark.slow)]
)
def test_steering_brings_the_kl_nearer_its_target_than_a_fixed_beta(beta, target):
    fixed, steered = (
        train("tiny", max_steps=50, kl_coef=beta, target_kl=aim) for aim in (None, target)
    )
    kls = [fmean(column(run, "kl")[-15:]) for run in (fixed, steered)]
    print(f"Target {target}: fixed {kls[0]:.4f}, steered {kls[1]:.4f}")
    misses = [abs(math.log(kl / target)) for kl in kls]
    assert misses[1] < 0.75 * misses[0]
    assert column(steered, "beta")[0] == beta


@pytest.mark.parametrize(
    "extra", [{}, {"trainer": "stock"}, {"lora_rank": 0, "learning_rate": 1e-4}], ids=str
)
def test_the_kl_starts_again_at_each_refresh(extra):
    run = train("tiny", max_steps=7, kl_coef=0.04, refresh_reference_every=3, **extra)
    assert [kl < 1e-7 for kl in column(run, "kl")] == [True, False, False] * 2 + [True]
    assert all(norm > 0 for norm in column(run, "grad_norm"))
    assert not (run.final_model / "ref").exists()


@pytest.mark.parametrize("trainer", ["fast", "stock"])
def test_groups_shrink_and_are_compared_at_their_new_size(trainer):
    stages = {1: 4, 2: 2}
    run = train("tiny", max_steps=3, group_size_stages=stages, micro_batch_size=8, trainer=trainer)
    assert column(run, "group_size") == [8, 4, 2]
    for step, size in enumerate([8, 4, 2], start=1):
        samples = [sample for sample in run.samples() if sample["step"] == step]
        assert len(samples) == 4 * size
        for group in (samples[start : start + size] for start in range(0, 4 * size, size)):
            assert all(sample["prompt"] == group[0]["prompt"] for sample in group)
            assert sum(sample["advantage"] for sample in group) == pytest.approx(0, abs=1e-4)


def test_evaluation_during_training():
    run = train("tiny", max_steps=4, eval_every=2, eval_prompts=3)
    assert [entry["step"] for entry in run.eval_metrics()] == [0, 2, 4]
    assert all(0 <= entry["eval_reward"] <= 1 for entry in run.eval_metrics())
    assert len(run.metrics()) == 4 and len(run.samples()) == 4 * 32


def test_weights_and_biases_offline(cli, tmp_path, monkeypatch, request):
    # Its background service would outlive the test, and later kernels would log through it.
    request.addfinalizer(pytest.importorskip("wandb").teardown)
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "settings"))
    flags = ["--use-wandb", "--wandb-project", "my-project", "--wandb-run-name", "my-run"]
    assert cli("train", "--profile", "tiny", "--max-steps", 2, *flags)[0] == 0
    (log,) = (tmp_path / "runs" / "tiny" / "wandb").glob("offline-run-*/*.wandb")
    assert all(text in log.read_bytes() for text in (b"my-project", b"my-run", b"train/reward"))


def test_fp16_weights_get_an_fp32_adapter(tiny):
    model = get_peft_model(load_base(tiny, "fp16", "cpu"), lora_config(load_profile("t4")))
    kinds = {(weight.requires_grad, weight.dtype) for weight in model.parameters()}
    assert kinds == {(False, torch.float16), (True, torch.float32)}


@pytest.mark.parametrize(
    ("is_new", "is_installed", "precision", "attention"),
    [
        (False, True, "fp16", None),
        (True, False, "bf16", None),
        (True, True, "bf16", "flash_attention_2"),
    ],
)
def test_precision_and_attention_suit_the_card(
    is_new, is_installed, precision, attention, monkeypatch
):
    card = Hardware("any", 2, "a card", 16, "13", native_bf16=is_new)
    monkeypatch.setattr(hardware, "detect_hardware", lambda: card)
    monkeypatch.setattr(hardware, "find_spec", lambda _: is_installed or None)
    profile = hardware.fit_to_hardware(load_profile("a100"))
    assert (profile.precision, hardware.usable_attention(profile)) == (precision, attention)
    if attention is None:
        with pytest.raises(CourseError, match="Flash-Attention needs"):
            hardware.usable_attention(profile.replace(attention="flash_attention_2"))
