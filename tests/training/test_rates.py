"""The learning rate suits the model unless the user gives one, and a collapsed run stops."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.models.loader import load_base, weight_size
from course_utils.profiles import load_profile
from course_utils.runs import read_run
from course_utils.training import grpo_config, train, warm_start
from course_utils.training.collapse import dead_steps
from course_utils.training.rates import worked_out_rate

SHORT = {"max_steps": 2, "batch_size": 1, "max_new_tokens": 4}


@pytest.fixture
def shrunk(tiny):
    """A copy of the tiny model with the same logits, whose layers' weights are an eighth."""
    model = AutoModelForCausalLM.from_pretrained(tiny)
    ids = torch.arange(5, 15)[None]
    before = model(ids).logits
    for name, weight in model.named_parameters():
        weight.data *= 8 if "norm" in name else 1 / 8
    model.config.rms_norm_eps /= 64
    model.save_pretrained("shrunk")
    AutoTokenizer.from_pretrained(tiny).save_pretrained("shrunk")
    after = AutoModelForCausalLM.from_pretrained("shrunk")(ids).logits
    torch.testing.assert_close(after, before, atol=1e-4, rtol=1e-4)
    return str(Path("shrunk").absolute())


def test_the_size_is_that_of_the_layers_matrices_however_they_are_stored(tiny, shrunk):
    model = AutoModelForCausalLM.from_pretrained(tiny)
    assert weight_size(shrunk) == pytest.approx(weight_size(tiny) / 8)
    model.save_pretrained("shards", max_shard_size="500KB")
    Path("pickled").mkdir()
    torch.save(model.state_dict(), "pickled/pytorch_model.bin")
    load_base(tiny, "fp32", "cpu", in_4bit=True).save_pretrained("4bit")
    for folder in ("shards", "pickled", "4bit"):
        assert weight_size(folder) == pytest.approx(weight_size(tiny), rel=0.03), folder
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            torch.nn.init.normal_(layer.weight, std=0.5)
    model.save_pretrained("known")
    assert weight_size("known") == pytest.approx(0.5, rel=0.03)
    Path("empty").mkdir()
    with pytest.raises(CourseError, match="Give --learning-rate"):
        weight_size("empty")


def test_another_model_gets_its_own_rate_which_is_printed_and_stored(tiny, shrunk, capsys):
    due = pytest.approx(5.4e-3 * weight_size(tiny) / 8, rel=0.05)
    run = train("cpu", model_name=shrunk, output_dir="run", **SHORT)
    assert run.metrics()[0]["learning_rate"] == read_run("run").profile.learning_rate == due
    assert f"The learning rate is {run.profile.learning_rate:g}" in capsys.readouterr().err
    warm = warm_start("cpu", model_name=shrunk, max_steps=2)
    assert warm.profile.warm_learning_rate == due
    full = load_profile("cpu", model_name=shrunk, lora_rank=0)
    assert 10 * grpo_config(full, "unused").learning_rate == due


def test_a_rate_that_the_user_gave_is_kept_for_any_model():
    Path("mine.toml").write_text('base = "cpu"\nlearning_rate = 3e-4')
    Path("other.toml").write_text('base = "cpu"\nmodel_name = "other"')
    assert load_profile("mine.toml", model_name="other").learning_rate == 3e-4
    assert load_profile("cpu", model_name="other", learning_rate=1e-3).learning_rate == 1e-3
    assert load_profile("cpu", learning_rate=2e-3).replace(lora_rank=0).learning_rate == 2e-3
    assert load_profile("other.toml").learning_rate is None
    assert load_profile("reasoning", model_name="other").warm_learning_rate is None
    assert load_profile("cpu", model_name=load_profile("cpu").model_name).learning_rate == 1e-3


def test_a_run_from_before_rates_were_worked_out_resumes_at_its_own(shrunk):
    same = {"model_name": shrunk, "output_dir": "run", **SHORT}
    train("cpu", learning_rate=1e-3, **same)
    record = json.loads(Path("run/run.json").read_text())
    for name in ("relative_rate", "warm_relative_rate", "stop_on_collapse", "chat_template"):
        del record["settings"][name]
    Path("run/run.json").write_text(json.dumps(record))
    for path in Path("run").glob("*[l2]"):  # as if it had been killed before any checkpoint
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert train("cpu", resume=True, **same).metrics()[0]["learning_rate"] == 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["learning_rate", "warm_learning_rate"])
def test_the_rule_gives_smollm2_the_rate_that_was_tuned_for_it(name):
    assert worked_out_rate(load_profile("cpu"), name)[0] == 1e-3


def log_of(*stretches):
    entries = [(reward, tied) for count, reward, tied in stretches for _ in range(count)]
    return [{"reward": reward, "frac_reward_zero_std": tied} for reward, tied in entries]


@pytest.mark.parametrize(
    ("log", "groups", "dead"),
    [
        (log_of((10, 0.5, 0.4), (3, 0.0, 1)), 8, 3),
        (log_of((1, 0.5, 0.4), (3, 0.0, 1)), 8, 3),  # wrecked by its first update
        (log_of((10, -0.2, 0.4), (4, -1.0, 1)), 8, 4),
        (log_of((10, 0.5, 0.4), (2, 0.0, 1)), 8, 0),
        (log_of((10, 0.5, 0.4), (5, 0.0, 1)), 1, 0),  # five hard prompts in a row
        (log_of((10, 0.02, 0.875), (9, 0.0, 1)), 8, 0),  # a sparse reward
        (log_of((1, 0.03, 0.75), (40, 0.0, 1)), 4, 0),  # one lucky reply is no healthy start
        (log_of((4, 0.5, 0.4), (2, 0.0, 1), (1, 0.02, 0.875), (3, 0.0, 1)), 8, 6),
        (log_of((10, 0.5, 0.4), (30, 1.0, 1)), 8, 0),  # the task is solved
        (log_of((10, 0.5, 0.4), (30, 0.05, 0.8)), 8, 0),  # it can still learn
        (log_of((30, 0.0, 1)), 8, 0),  # it never had a signal
    ],
)
def test_what_counts_as_a_collapse(log, groups, dead):
    assert dead_steps(log, groups) == dead


def test_a_collapsed_run_stops_says_why_and_keeps_what_was_good():
    with pytest.raises(CourseError, match=r"collapsed.*every group ties.*0\.1\..*last_good_model"):
        train("tiny", output_dir="run", learning_rate=0.1, save_steps=1)
    run = read_run("run")
    assert len(run.metrics()) < 30 and not run.final_model.exists()
    assert Path("run/checkpoint-1").exists()
    kept = evaluate(run.last_good_model, split="familiar", limit=60).model.accuracy
    newest = f"run/checkpoint-{len(run.metrics()) - 1}"
    assert kept > 0.2 > evaluate(newest, split="familiar", limit=60).model.accuracy
    assert train(start_from=run.last_good_model, learning_rate=1e-3, **SHORT).final_model.exists()
