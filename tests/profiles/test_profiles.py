import re
from pathlib import Path

import pytest

from course_utils.profiles import PROFILE_NAMES, Hardware, Profile, files, hardware, load_profile


@pytest.mark.parametrize("name", PROFILE_NAMES)
def test_only_gpu_profiles_are_marked_not_run(name):
    profile = load_profile(name)
    assert profile.name == name
    assert ("Not run" in profile.description) == (profile.device == "cuda")
    assert profile.batch_size * profile.num_generations % profile.micro_batch_size == 0


@pytest.mark.parametrize(
    ("gpu", "expected"),
    [
        ((), "cpu"),
        (("GTX 1650", 4.3, "12", False), "cpu"),
        (("Tesla T4", 15.8, "12", False), "cuda"),
        (("A100", 42.4, "12", True), "cuda"),
        ((None, 0, None, False, True), "mps"),
    ],
)
def test_auto_is_the_measured_recipe_on_the_best_device(gpu, expected, monkeypatch):
    for module in (hardware, files):
        monkeypatch.setattr(module, "detect_hardware", lambda: Hardware("cpu", 2, *gpu))
    chosen = hardware.fit_to_hardware(load_profile())
    assert chosen == load_profile("cpu", device=expected) and chosen.precision == "fp32"


@pytest.mark.parametrize("name", ["t4", "a100", "llama-8b-qlora", "tldr-3b-qlora"])
def test_a_gpu_profile_sees_enough_prompts_to_show_a_gain(name):
    profile = load_profile(name)
    assert profile.batch_size * profile.max_steps >= 2000
    assert profile.batch_size * profile.quickstart_steps >= 800


def test_a_t4_gets_fp16(monkeypatch):
    monkeypatch.setattr(hardware, "detect_hardware", lambda: Hardware("cpu", 2, "Tesla T4", 15.8))
    assert hardware.fit_to_hardware(load_profile("llama-8b-qlora")).precision == "fp16"


def test_auto_says_why_and_obeys_the_environment(monkeypatch, capsys):
    assert re.search(f"the {load_profile().name} profile.*, because", capsys.readouterr().err)
    monkeypatch.setenv("GRPO_COURSE_PROFILE", "tiny")
    assert (load_profile().name, load_profile("cpu").name) == ("tiny", "cpu")


def test_a_users_file_builds_on_a_profile(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "a100"\ntop_k = 5\n[grpo]\nadam_beta2 = 0.9')
    profile = load_profile("mine.toml", seed=3)
    assert (profile.name, profile.top_k, profile.seed, profile.lora_rank) == ("mine", 5, 3, 0)
    assert profile.grpo == {"adam_beta1": 0.9, "adam_beta2": 0.9, "weight_decay": 0.1}


def test_every_setting_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [name for name in Profile.model_fields if f"`{name}`" not in manual] == []
