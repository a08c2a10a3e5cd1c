"""Ways in which a run could be spoilt in silence."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.export import merge
from course_utils.models.sources import find_model
from course_utils.training import FastGRPOTrainer, train

WAITS = """
import pathlib, time

def reward(completions, trainer_state, **_):
    while trainer_state.global_step == 2 and pathlib.Path("wait").exists():
        pathlib.Path("waiting").touch()
        time.sleep(0.05)
    return [float(len(str(each))) for each in completions]
"""
SETTINGS = {"max_steps": 5, "rewards": ["waits.py:reward"]}


@pytest.fixture
def model():
    return Path(shutil.copytree(find_model("tiny").weights, "model"))


@pytest.fixture
def live_run():
    """Another process, held in the third step of a run."""
    Path("waits.py").write_text(WAITS)
    Path("wait").touch()
    flags = "--profile tiny --max-steps 5 --reward waits.py:reward --output-dir run"
    # Under nohup it would inherit a wish to ignore SIGHUP, and rightly keep to it.
    hear = (lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) if os.name == "posix" else None
    command = [sys.executable, "-m", "course_utils", "train", *flags.split()]
    process = subprocess.Popen(command, preexec_fn=hear)
    while not Path("waiting").exists():
        assert process.poll() is None
        time.sleep(0.05)
    yield process
    process.kill()
    process.wait()


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", pytest.param("SIGHUP", marks=pytest.mark.slow)])
def test_a_live_run_is_locked_and_a_signal_saves_it(live_run, name):
    record = Path("run/run.json").read_bytes()
    for how in ({"overwrite": True}, {"resume": True}):
        with pytest.raises(CourseError, match="Another process is training"):
            train("tiny", output_dir="run", **SETTINGS | how)
    assert Path("run/run.json").read_bytes() == record

    for _ in range(2):
        live_run.send_signal(getattr(signal, name))
    Path("wait").unlink()
    assert live_run.wait() == 128 + getattr(signal, name) and Path("run/checkpoint-3").is_dir()
    resumed, unbroken = train(output_dir="run", resume=True), train("tiny", **SETTINGS)
    assert [entry["step"] for entry in resumed.metrics()] == [1, 2, 3, 4, 5]
    weights = [load_file(r.final_model / "adapter_model.safetensors") for r in (resumed, unbroken)]
    torch.testing.assert_close(*weights)


@pytest.mark.slow
def test_the_lock_dies_with_its_process(live_run):
    live_run.kill()
    live_run.wait()
    Path("wait").unlink()
    assert train(output_dir="run", resume=True).final_model.is_dir()


@pytest.mark.parametrize("trainer", ["fast", "stock"])
def test_a_models_own_sampling_defaults_never_shape_the_groups(model, trainer):
    def completions(**how):
        return [
            s["completion"] for s in train("tiny", max_steps=1, trainer=trainer, **how).samples()
        ]

    path = model / "generation_config.json"
    own = {"do_sample": True, "min_p": 0.95, "no_repeat_ngram_size": 1, "typical_p": 0.2}
    path.write_text(json.dumps(json.loads(path.read_text()) | own))
    assert completions(model_name="./model") == completions()


@pytest.mark.parametrize(
    "guard",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('no system turn') }}{% endif %}",
        "{% set messages = messages | rejectattr('role', 'eq', 'system') | list %}",
    ],
)
def test_a_template_with_no_system_role_still_gets_the_system_prompt(model, guard):
    template = model / "chat_template.jinja"
    template.write_text(guard + template.read_text())
    run = train("tiny", model_name="./model", max_steps=1, system_prompt="Be quick.")
    tokenizer = AutoTokenizer.from_pretrained(run.final_model)
    chat = run.samples()[0]["prompt"]
    assert "Be quick.\n\n" in tokenizer.apply_chat_template(chat, tokenize=False)


@pytest.mark.parametrize(
    "setting",
    [
        {"resume_from_checkpoint": "a"},
        {"vllm_mode": "server"},
        {"eval_steps": 2},
        {"do_train": False},
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(setting):
    with pytest.raises(CourseError, match=f"{next(iter(setting))} would do nothing"):
        train("tiny", grpo=setting)


def test_tags_that_the_tokenizer_strips_are_refused_if_a_reward_looks_for_them(model):
    tokenizer, weights = (
        AutoTokenizer.from_pretrained(model),
        AutoModelForCausalLM.from_pretrained(model),
    )
    tokenizer.add_tokens(["<answer>", "</answer>"], special_tokens=True)
    weights.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained("special")
    weights.save_pretrained("special")
    assert train("tiny", model_name="./special", max_steps=1).final_model.exists()
    with pytest.raises(CourseError, match="</answer> are special tokens"):
        train("tiny", model_name="./special", rewards=["correctness", "strict_format"])


def test_a_loss_that_is_not_finite_stops_the_run_before_the_update(monkeypatch):
    sample = FastGRPOTrainer._generate_and_score_completions

    def far_from_the_reference(trainer, rows):
        batch = sample(trainer, rows)
        batch["ref_per_token_logps"][0, 0] += 100 * (trainer.state.global_step == 2)
        return batch

    monkeypatch.setattr(FastGRPOTrainer, "_generate_and_score_completions", far_from_the_reference)
    with pytest.raises(CourseError, match=r"not finite in step 3.*checkpoint-2 is kept"):
        train("tiny", output_dir="run", max_steps=4, kl_coef=0.04)
    saved = load_file("run/checkpoint-2/adapter_model.safetensors")
    assert all(weight.isfinite().all() for weight in saved.values())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a file's size")
def test_no_room_to_write_gets_a_message_and_leaves_nothing(tiny_run):
    import resource

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    jobs = [
        lambda: merge(tiny_run.folder, "out/merged"),
        lambda: evaluate(tiny_run.folder, limit=40, report="out/report.html"),
    ]
    for job in jobs:
        with pytest.raises(CourseError, match="disk seems to be full"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, usual[1]))
            try:
                job()
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not [path for path in Path("out").rglob("*") if path.is_file()]
