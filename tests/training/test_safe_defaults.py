"""Where a result could be wrong or work lost, training does the right thing or stops."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.rewards import check_answer
from course_utils.rewards.completions import Tags
from course_utils.tasks import Task
from course_utils.training import train, warm_start
from course_utils.training.warm_trainer import _tokenised

QUICK = {"max_steps": 1, "batch_size": 2, "max_new_tokens": 8}
ROWS = [{"question": f"What is {n} plus 1?", "sum": str(n + 1)} for n in range(8)]
LENGTH = "def length(completions, **_): return [%slen(c[0]['content']) for c in completions]"


def gives_sum(text, row):
    return text == row["sum"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"check": lambda text, row: text in row["sum"]}, "an empty reply to training row 1"),
        ({"check": lambda text, row: row["sum"] == "7" or gives_sum(text, row)}, "empty.*row 7"),
        ({"check": lambda text, row: bool(text)}, "as the reply to every row"),
        ({"check": lambda text, row: (False, "why")}, "must return True or False"),
        ({"check": lambda text, row: {"passed": False}}, "must return True or False"),
        ({"check": lambda text, row: 1 / (8 - int(row["sum"])) < 0}, "row 8.*ZeroDivision"),
        (
            {"check": gives_sum, "demonstrate": lambda row: row["sum"].replace("5", "five")},
            "its own demonstration for training row 5.*five",
        ),
        ({"check": gives_sum, "prompt": "Solve $question"}, "template has no blank"),
    ],
)
def test_a_check_proves_itself_on_every_row_before_training(fields, cause):
    with pytest.raises(CourseError, match=cause):
        train("tiny", task=Task(lambda split: ROWS, **fields), output_dir="run", **QUICK)
    assert not Path("run").exists()


def test_a_check_may_return_the_checkers_own_verdict():
    task = Task(lambda split: ROWS, check=lambda text, row: check_answer(text, "12345"))
    assert evaluate("tiny", task=task).model.accuracy == 0


def test_a_warm_start_leaves_out_examples_that_fail_the_check(capsys):
    task = Task(lambda split: ROWS, check=gives_sum, demonstrate=lambda row: min(row["sum"], "3"))
    assert len(warm_start("tiny", task=task, warm_batch_size=1).metrics()) == 3
    assert "5 of 8 examples fail" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("reply", "answer", "learnt"),
    [("1 + 1\n2", "2", "1 + 1\n</think>\n2"), ("a\nb", "a\nb", "</think>\na\nb")],
)
def test_a_thought_is_closed_before_the_whole_answer(reply, answer, learnt, tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    task = Task(ROWS, check=lambda text, row: text == answer)
    tags = Tags("think", prefilled=True)
    made = _tokenised(task.load()[0], reply, tokenizer, task, tags, tokenizer.eos_token_id)
    ids = made["input_ids"][made["completion_mask"].index(1) : -1]
    assert tokenizer.decode(ids).strip() == learnt


def test_overwrite_keeps_the_old_run_until_the_new_one_has_finished():
    old = train("tiny", output_dir="run", **QUICK).metrics()
    Path("r.py").write_text(
        "def typo(completions, **_): return [len(compltion) for completion in completions]\n"
        "def late(completions, trainer_state, **_):\n"
        "    return [1 / (1 - trainer_state.global_step)] * len(completions)\n"
    )
    again = {**QUICK, "output_dir": "run", "overwrite": True, "max_steps": 2}
    with pytest.raises(CourseError, match="is still there"):
        train("tiny", rewards=["r.py:typo"], **again)
    assert json.loads(Path("run/metrics.jsonl").read_text()) == old[0]
    assert Path("run/final_model").exists()
    for _ in range(2):
        with pytest.raises(CourseError, match="ZeroDivisionError"):
            train("tiny", rewards=["r.py:late"], **again)
        assert evaluate("run/replaced-run", limit=2).metrics == old
    assert len(train("tiny", **again).metrics()) == 2 and not Path("run/replaced-run").exists()


def test_a_run_does_not_resume_with_a_changed_reward():
    Path("r.py").write_text(LENGTH % "")
    train("tiny", rewards=["r.py:length"], output_dir="run", **QUICK)
    Path("r.py").write_text(LENGTH % "-")
    with pytest.raises(CourseError, match=r"the code of r\.py has changed.*--from"):
        train(output_dir="run", resume=True, max_steps=2)


def test_a_record_that_lacks_its_list_of_code_vouches_for_none():
    train("tiny", output_dir="run", **QUICK)
    Path("other.py").write_text(f"open('was-run', 'w').close()  # {Path.cwd()}\n{LENGTH % ''}")
    record = json.loads(Path("run/run.json").read_text())
    record["settings"]["rewards"] = [f"{Path('other.py').absolute()}:length"]
    del record["code"]
    for place in ("run/run.json", "run/final_model/trained_with.json"):
        Path(place).write_text(json.dumps(record))
    with pytest.raises(CourseError, match="--trust-code"):
        train(output_dir="run", resume=True, max_steps=2)
    evaluate("run", limit=2)
    assert not Path("was-run").exists()


def test_what_a_run_started_from_cannot_change_under_it():
    full = {**QUICK, "lora_rank": 0, "learning_rate": 1e-3, "output_dir": "parent"}
    train("tiny", **full)
    train("tiny", start_from="parent", output_dir="child", **QUICK)
    before = evaluate("child", limit=20).model
    train(output_dir="parent", resume=True, max_steps=4)
    assert evaluate("child", limit=20).model == before
    with pytest.raises(CourseError, match="which it began from, has changed"):
        train(output_dir="child", resume=True, max_steps=2)
    train("tiny", seed=1, overwrite=True, **full)
    with pytest.raises(CourseError, match="have changed since"):
        evaluate("child", limit=2)
    shutil.rmtree("parent")
    with pytest.raises(CourseError, match=r"There is no model at .*parent\. If a run began"):
        train(output_dir="child", resume=True, max_steps=2)


def test_a_later_stage_keeps_its_adapters_shape_and_names_the_earlier_one(tiny_run, cli):
    with pytest.raises(CourseError, match="lora_rank is 8"):
        train(start_from=tiny_run.folder, lora_rank=32, **QUICK)
    run = train(start_from=tiny_run.folder, **QUICK | {"max_steps": 3}, save_steps=1)
    assert len(list(run.folder.glob("checkpoint-*"))) == 3
    out = cli("evaluate", run.folder, "--baseline", "base", "--limit", 2)[1]
    assert f"{tiny_run.folder.name}, as --baseline" in out


def test_weights_that_are_not_finite_are_an_error(tiny_run):
    shutil.copytree(tiny_run.final_model, "spoilt")
    weights = load_file("spoilt/adapter_model.safetensors")
    weights[next(iter(weights))] = torch.full_like(next(iter(weights.values())), torch.nan)
    save_file(
        {name: each.clone() for name, each in weights.items()}, "spoilt/adapter_model.safetensors"
    )
    with pytest.raises(CourseError, match="inf or NaN"):
        evaluate("spoilt", limit=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--task steps --task sql", "--task is given twice"),
        ("--learning-rate=1e-3 --learning-rate 1e-4", "--learning-rate is given twice"),
        ("--set beta=0 --set beta=1", "beta twice"),
        ("--seed 1 --set seed=2", "by its own flag and by --set"),
        ("--set report_to=clearml", "pip install clearml"),
        ("--set report_to=tensorbord", "Did you mean 'tensorboard'"),
    ],
)
def test_flags_that_cannot_all_take_effect(flags, cause, cli):
    status, _, err = cli("train", "--profile", "tiny", *flags.split())
    assert status == 1 and cause in err


def test_the_trial_of_the_shortcuts_sends_nothing_to_a_logger(tiny, tmp_path, monkeypatch):
    from trl.extras.profiling import ProfilingContext

    from course_utils.training import FastGRPOTrainer
    from tests.small_models import small_model
    from tests.training.rollouts import build

    loggers = []
    monkeypatch.setattr(
        ProfilingContext, "_log_metrics", lambda self, _: loggers.extend(self.report_to)
    )
    trainer = build(FastGRPOTrainer, *small_model("llama", tiny), tmp_path, report_to="wandb")
    assert not loggers and trainer.args.report_to == ["wandb"]
