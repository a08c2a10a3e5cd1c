"""What earlier releases stored opens today, and their stopped runs go on as they would have."""

import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from safetensors.torch import load_file

from course_utils.evaluation import evaluate
from course_utils.export import merge, read_export, write_model_card
from course_utils.runs import read_run
from course_utils.training import train, warm_start

TASK = """
from course_utils.tasks import Task

def varied(completion_ids, **_):
    return [sum(ids) % 5 for ids in completion_ids]

rows = [
    {"question": f"What is {n} + 2?", "answer": n + 2, "notes": {"ab"[n % 2]: n}, "x": n / 2 or 0}
    for n in range(40)
]
task = Task(rows, rewards=[varied])
"""
STORE = """
import shutil
from pathlib import Path
import course_utils
from course_utils.evaluation import evaluate
from course_utils.training import train, warm_start

assert Path(course_utils.__file__).parents[1] == Path.cwd()
same = {"model_name": "tiny", "task": "mine.py:task", "max_steps": 4, "save_steps": 2}
train("cpu", output_dir="grpo", batch_size=2, **same)
warm_start("cpu", output_dir="warm", **same)
evaluate("grpo", baseline="base", max_new_tokens=8, output_dir="scores")
for name in ("grpo", "warm"):
    shutil.copytree(name, f"{name}-stopped", ignore=shutil.ignore_patterns("final*", "*-4"))
"""


FIRST_RELEASE = """
import shutil
from pathlib import Path
import course_utils
from course_utils.evaluation import evaluate
from course_utils.export import merge
from course_utils.training import train

assert Path(course_utils.__file__).parents[1] == Path.cwd()
rows = [f"What is {n} plus 2?,{n + 2}" for n in range(40)]
Path("rows.csv").write_text("\\n".join(["question,target", *rows]))
reward = "def varied(completion_ids, **_): return [sum(ids) % 5 for ids in completion_ids]"
Path("mine.py").write_text(reward)
own = {"dataset": "rows.csv", "split": "train", "rewards": ["correctness", "mine.py:varied"]}
for name, settings in (("built-in", {"rewards": ["correctness", "length"]}), ("own", own)):
    # The checker has since been corrected, so its marks are compared but must not steer.
    settings["reward_weights"] = [0, 1]
    train("tiny", output_dir=name, device="cpu", max_steps=4, save_steps=2, **settings)
    shutil.copytree(name, f"{name}-stopped", ignore=shutil.ignore_patterns("final*", "*-4"))
evaluate(merge("built-in", "merged"), baseline="base", limit=20, output_dir="scores")
"""


def store_with(release, program):
    """Run a program on the code of an earlier release, in the working folder."""
    with tarfile.open(Path(__file__).with_name("releases") / f"{release}.tar.xz") as files:
        files.extractall(filter="data")
    subprocess.run([sys.executable, "-c", program], check=True)


def only_keys_of(stored, today):
    """Later releases may report more than was stored."""
    if not isinstance(stored, dict):
        return today
    return {key: only_keys_of(value, today[key]) for key, value in stored.items()}


def test_what_a507862_stored(tiny, warned, monkeypatch):
    store_with("a507862", FIRST_RELEASE)
    for name in ("built-in", "own"):
        stored, resumed = (
            read_run(name),
            train(output_dir=f"{name}-stopped", resume=True, trust_code=True),
        )
        new, old = resumed.samples(), stored.samples()
        marks = [[s["rewards"].pop("correctness_reward") for s in each] for each in (new, old)]
        assert new == old and len(stored.metrics()) == 4
        assert sum(now != then for now, then in zip(*marks, strict=True)) <= 3
        ours, theirs = (
            load_file(r.final_model / "adapter_model.safetensors") for r in (resumed, stored)
        )
        assert all(ours[key].allclose(theirs[key], atol=1e-6) for key in theirs)
        merged = merge(name, f"{name}-merged")
        assert evaluate(merged, limit=9).model.correct == evaluate(name, limit=9).model.correct
    assert evaluate("own").model.has_rewards and not warned.messages
    monkeypatch.setenv("GRPO_COURSE_CACHE", "elsewhere")  # where this code was never trained with
    shutil.copytree(tiny, Path("elsewhere", Path(tiny).name))
    assert not evaluate("own").model.has_rewards and not evaluate("own-merged").model.has_rewards
    assert evaluate("own", trust_code=True).model.has_rewards
    monkeypatch.setenv("GRPO_COURSE_CACHE", str(Path(tiny).parent))

    summary = json.loads(Path("scores/evaluation.json").read_text())["summary"]
    assert read_export("merged").route == "original"
    assert "Measured on this model" in write_model_card("merged", "scores").read_text()
    again = evaluate("merged", baseline="base", limit=20, output_dir="scores")
    # Intervals and tests now allow for the built-in problems' templates.
    summary = {key: v for key, v in summary.items() if not key.endswith(("interval", "p_value"))}
    assert only_keys_of(summary, json.loads(json.dumps(again.to_dict()))) == summary


def test_what_31c11fe_stored(tiny):
    Path("mine.py").write_text(TASK)
    store_with("31c11fe", STORE)

    # The profile is named again, and today it would give this model other rates.
    same = {"model_name": "tiny", "task": "mine.py:task", "max_steps": 4, "resume": True}
    resumed = {
        "grpo": train("cpu", output_dir="grpo-stopped", batch_size=2, **same),
        "warm": warm_start("cpu", output_dir="warm-stopped", **same),
    }
    for name, run in resumed.items():
        ours, theirs = (
            load_file(each.final_model / "adapter_model.safetensors")
            for each in (run, read_run(name))
        )
        assert all(ours[key].allclose(theirs[key], atol=1e-6) for key in theirs), name
        asked = {"max_new_tokens": 8}
        assert (
            evaluate(merge(name, f"{name}-merged"), **asked).model == evaluate(name, **asked).model
        )
    summary = json.loads(Path("scores/evaluation.json").read_text())["summary"]
    again = evaluate("grpo", baseline="base", max_new_tokens=8, output_dir="scores")
    assert only_keys_of(summary, json.loads(json.dumps(again.to_dict()))) == summary
