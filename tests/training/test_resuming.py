import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback
from trl import GRPOTrainer

from course_utils import CourseError
from course_utils.data import word_problems
from course_utils.profiles import load_profile
from course_utils.runs import read_run
from course_utils.runs.checkpoints import is_whole
from course_utils.runs.folder import RECORD, amend_record, new_run_folder, read_record
from course_utils.training import FastGRPOTrainer, record_run, train
from tests.small_models import small_model
from tests.training.rollouts import build

REWARD = """
import os, signal
from pathlib import Path

def varied(completion_ids, trainer_state, **_):
    plan = Path(__file__).with_name(f"at-{trainer_state.global_step + 1}")
    if plan.exists():
        code = plan.read_text()
        plan.unlink()
        exec(code)
    return [sum(ids) % 5 for ids in completion_ids]
"""
CTRL_C = "signal.raise_signal(signal.SIGINT)"


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell starts its background jobs with the signal ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def settings(tmp_path):
    """Three steps an epoch, and a reward that runs the code in the file `at-STEP`."""
    (tmp_path / "reward.py").write_text(REWARD)
    problems = word_problems(difficulty="easy", count=7)
    (tmp_path / "rows.txt").write_text("\n".join(problem.question for problem in problems))
    return {
        "dataset": str(tmp_path / "rows.txt"),
        "rewards": [f"{tmp_path / 'reward.py'}:varied"],
        **{"batch_size": 2, "num_generations": 4, "max_steps": 8, "save_steps": 2, "device": "cpu"},
    }


def assert_same_run(one, other):
    ours, theirs = (load_file(next(run.final_model.glob("*.safetensors"))) for run in (one, other))
    assert ours.keys() == theirs.keys()
    assert max((ours[name] - theirs[name]).abs().max() for name in ours) <= 1e-6
    assert [entry["step"] for entry in one.metrics()] == list(range(1, 9))
    assert one.samples() == other.samples()
    assert [e["step"] for e in one.eval_metrics()] == [e["step"] for e in other.eval_metrics()]
    assert not [path for path in one.folder.iterdir() if path.suffix == ".partial"]


HELPERS = {"kl_coef": 0.1, "target_kl": 1e-3, "refresh_reference_every": 3}


@pytest.mark.parametrize(
    ("step", "extra"),
    [
        (3, {}),  # at the end of an epoch
        (5, {"trainer": "stock"}),
        (5, {"grpo": {"num_iterations": 2}}),
        (5, {**HELPERS, "group_size_stages": {4: 2}}),
        (5, {**HELPERS, "lora_rank": 0}),
        (5, {"dataset": "builtin", "eval_every": 2, "eval_prompts": 2}),
    ],
    ids=str,
)
def test_ctrl_c_keeps_the_work_and_resuming_is_exact(settings, step, extra, tmp_path):
    unbroken = train("tiny", **settings | extra)
    (tmp_path / f"at-{step}").write_text(CTRL_C)
    with pytest.raises(KeyboardInterrupt):
        train("tiny", output_dir="out", **settings | extra)
    stopped = step + ("grpo" in extra)  # a reused batch is finished first
    assert is_whole(tmp_path / "out" / f"checkpoint-{stopped}")
    assert not (tmp_path / "out" / "final_model").exists()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_run(train(output_dir="out", resume=True), unbroken)


@pytest.fixture
def stopped(settings, tmp_path):
    (tmp_path / "at-7").write_text(f"{CTRL_C}; {CTRL_C}")  # twice stops it at once
    with pytest.raises(KeyboardInterrupt):
        train("tiny", output_dir="out", **settings)
    return tmp_path / "out"


def test_a_half_written_checkpoint_is_skipped(stopped, settings, capsys):
    newest = stopped / "checkpoint-6"
    for name in (
        "adapter_model.safetensors",
        "optimizer.pt",
        "rng_state.pth",
        "trainer_state.json",
    ):
        whole = (newest / name).read_bytes()
        (newest / name).write_bytes(whole[: len(whole) // 2])
        assert not is_whole(newest)
        (newest / name).unlink()
        assert not is_whole(newest)
        (newest / name).write_bytes(whole)
    assert is_whole(newest)
    (newest / "scheduler.pt").write_bytes(b"")
    resumed = train("tiny", output_dir=stopped, resume=True, **settings)
    assert "Resuming from checkpoint-4" in capsys.readouterr().err
    assert (stopped / "set-aside-6" / "adapter_model.safetensors").exists()
    assert_same_run(resumed, train("tiny", **settings))
    assert train(output_dir=stopped, resume=True) == resumed
    assert "finished already" in capsys.readouterr().err


def test_changes_are_refused_by_name_and_nothing_is_touched(stopped, settings, cli):
    log = (stopped / "metrics.jsonl").read_text()
    resume = ("train", "--output-dir", stopped, "--resume")
    for change, named in [
        (("--learning-rate", 0.5), "learning_rate was 0.001 and is now 0.5"),
        (("--set", "loss_type=grpo"), "grpo.loss_type"),
        (("--overwrite",), "Choose one"),
    ]:
        status, _, error = cli(*resume, *change)
        assert status == 1 and named in error
    with Path(settings["dataset"]).open("a") as rows:
        rows.write("\nWhat is 1 plus 1?")
    assert "rows of the dataset" in cli(*resume)[2]
    assert "--output-dir" in cli("train", "--resume")[2]
    assert (stopped / "metrics.jsonl").read_text() == log


def test_a_run_that_died_while_saving_its_result_takes_no_more_steps(settings):
    run, unbroken = train("tiny", **settings), train("tiny", **settings)
    shutil.rmtree(run.final_model)
    assert_same_run(train(output_dir=run.folder, resume=True), unbroken)


def test_checkpoints_that_hold_only_weights_are_not_thrown_away():
    run = train("tiny", max_steps=1, grpo={"save_only_model": True})
    shutil.rmtree(run.final_model)
    with pytest.raises(CourseError, match="no optimiser"):
        train(output_dir=run.folder, resume=True)
    assert (run.folder / "checkpoint-1").exists()


def test_a_run_stored_by_the_first_release_resumes(stopped, settings):
    """Its run.json had none of the later settings, and no digest."""
    record = json.loads((stopped / "run.json").read_text())
    later = ["attention", "lora_dropout", "target_kl", "refresh_reference_every", "engine", "vllm"]
    later += ["group_size_stages", "eval_every", "eval_prompts"]
    for name in [*later, "use_wandb", "wandb_project", "wandb_run_name"]:
        del record["settings"][name]
    del record["rows_digest"]
    (stopped / "run.json").write_text(json.dumps(record))
    assert_same_run(train(output_dir=stopped, resume=True), train("tiny", **settings))


def test_a_folder_that_goes_during_training_is_named(settings, tmp_path):
    (tmp_path / "at-5").write_text("Path('out').rename('elsewhere')")
    with pytest.raises(CourseError, match="folder has gone"):
        train("tiny", output_dir="out", **settings)
    assert_same_run(train(output_dir="elsewhere", resume=True), train("tiny", **settings))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full, a disk that is full")
@pytest.mark.parametrize(
    "file", ["checkpoint-6/optimizer.pt", "checkpoint-6/trainer_state.json", "samples.jsonl"]
)
def test_a_full_disk_is_named_and_keeps_the_last_checkpoint(file, settings, tmp_path):
    path = tmp_path / "out" / file
    fill = f"p = Path({str(path)!r}); p.parent.mkdir(exist_ok=True); "
    fill += "p.exists() and p.rename('kept'); p.symlink_to('/dev/full')"
    (tmp_path / "at-5").write_text(fill)
    with pytest.raises(CourseError, match=r"disk seems to be full.*checkpoint-4 is kept"):
        train("tiny", output_dir="out", **settings)
    assert not (tmp_path / "out" / "checkpoint-6").exists()
    if file == "samples.jsonl":
        Path("kept").replace(path)
    assert_same_run(train(output_dir="out", resume=True), train("tiny", **settings))


@pytest.mark.parametrize(
    ("method", "first"),
    [("_generate_single_turn", "a lower --batch-size"), ("_compute_loss", "a lower micro_batch")],
)
def test_running_out_of_memory_ends_in_advice(method, first, monkeypatch):
    for kind in (GRPOTrainer, FastGRPOTrainer):  # a real allocation that no machine can make
        monkeypatch.setattr(kind, method, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(CourseError, match=f"in this order: 1. {first}") as caught:
        train("tiny", device="cpu")
    assert isinstance(caught.value.__cause__, RuntimeError | MemoryError)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")
def test_killed_at_twenty_moments(settings, tiny, tmp_path):
    script = shutil.copy(Path(__file__).with_name("killing.py"), tmp_path)
    command = [sys.executable, script, tmp_path, json.dumps(settings)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr[-3000:]
    print(f"{done.stdout.split()[-1]} kills left a half-written checkpoint")
    assert int(done.stdout.split()[-1]) >= 3
    for number in range(20):
        assert_same_run(read_run(f"killed-{number}"), read_run("unbroken"))


def test_a_run_that_began_on_a_gpu_goes_on_from_its_checkpoint_on_a_cpu(tiny, tmp_path):
    def trainer_on(use_cpu):
        model = small_model("llama", tiny)
        how = {"use_cpu": use_cpu, "max_steps": 3, "save_strategy": "steps"}
        how["pad_to_multiple_of"] = None if use_cpu else 8
        trainer = build(GRPOTrainer, *model, new_run_folder("mine"), **how)
        return trainer, record_run(trainer, load_profile("tiny", device="cpu"), resume="auto")

    class Stop(TrainerCallback):
        def on_step_begin(self, *_, **__):
            signal.raise_signal(signal.SIGINT)

    trainer, began = trainer_on(use_cpu=False)
    trainer.add_callback(Stop())
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    settings = read_record(began.folder / RECORD)["settings"]
    amend_record(began.folder, settings=settings | {"device": "cuda", "precision": "fp16"})

    trainer, resumed = trainer_on(use_cpu=True)
    assert resumed.folder.samefile(began.folder) and resumed.profile.device == "cpu"
    trainer.train()
    assert trainer.run_keeper._first_step == 1 and len(resumed.metrics()) == 3
