"""The script is run for real, in a process that cannot import the course."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from course_utils import CourseError
from course_utils.export import script
from course_utils.models import load_reward_model
from course_utils.models.sources import find_model
from course_utils.profiles import PROFILE_NAMES
from course_utils.rewards import is_correct
from course_utils.training import engine_config, train
from tests.export.servers import free_port

WITHOUT_THE_COURSE = "import sys\nsys.modules['course_utils'] = None\n"
SMALL = {"model_name": "tiny", "batch_size": 2, "max_new_tokens": 8}


def run_scripts(*folders, steps=1, launcher=()):
    """In one process, which saves importing TRL again for each."""
    Path("site").mkdir(exist_ok=True)
    Path("site/sitecustomize.py").write_text(WITHOUT_THE_COURSE)
    runner = f"""
import runpy, sys
for folder in {list(map(str, folders))}:
    sys.path.insert(0, folder)
    sys.argv = ["train.py", "--max-steps", "{steps}", "--output-dir", folder + "-out"]
    runpy.run_path(folder + "/train.py", run_name="__main__")
    sys.path.pop(0)
    for name in [name for name in sys.modules if name.startswith("helpers")]:
        del sys.modules[name]
"""
    Path("runner.py").write_text(runner)
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    command = [sys.executable, *launcher, "runner.py"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def assert_tidy(path):
    assert len(path.read_text().splitlines()) < 140, path.read_text()
    for command in (["check"], ["format", "--diff", "--line-length=100"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", path.name]
        done = subprocess.run(ruff, cwd=path.parent, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


def assert_no_local_path(folder):
    places = [str(Path.cwd().parent).encode(), find_model("tiny").weights.encode()]
    for file in filter(Path.is_file, Path(folder).rglob("*")):
        assert not any(place in file.read_bytes() for place in places), file


def assert_same_update(folder, run):
    name = next(run.final_model.glob("*.safetensors")).name
    ours, theirs = load_file(run.final_model / name), load_file(f"{folder}-out/{name}")
    assert ours.keys() == theirs.keys()
    assert all(ours[key].allclose(theirs[key], atol=1e-6) for key in ours)
    assert any(ours[key].any() for key in ours if "lora_A" not in key)


@pytest.fixture
def public_data(monkeypatch):
    """Made-up rows with the columns of GSM8K, TL;DR and WikiSQL."""
    makers = {
        "gsm8k": lambda n: {"question": f"What is {n} plus 1?", "answer": f"#### {n + 1}"},
        "tldr": lambda n: {"prompt": f"I have {n} cats.", "completion": "Cats."},
    }
    for name, row in makers.items():
        Path("data", name).mkdir(parents=True)
        Path("data", name, "train.jsonl").write_text(
            "\n".join(json.dumps(row(n)) for n in range(600))
        )
    table = {"id": "t", "header": ["Name", "Age"], "types": ["text", "real"]}
    table["rows"] = [["Mia", 7], ["Al", 9]]
    query = {"sel": 1, "agg": 0, "conds": [[0, 0, "Mia"]]}
    asked = [{"table_id": "t", "question": f"Mia's age {n}?", "sql": query} for n in range(40)]
    Path("data/wikisql").mkdir()
    Path("data/wikisql/train.tables.jsonl").write_text(json.dumps(table))
    Path("data/wikisql/train.jsonl").write_text("\n".join(map(json.dumps, asked)))
    monkeypatch.setenv("GRPO_COURSE_DATA", "data")


def test_each_profiles_script_is_short_and_tidy(public_data, monkeypatch, cli):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in PROFILE_NAMES:
        status, out, _ = cli("script", "--profile", name, "--output-dir", name)
        assert status == 0 and "course_utils" not in (text := Path(name, "train.py").read_text())
        assert_tidy(Path(name, "train.py"))
        assert ("target_kl" in out) == ("target_kl" in text) == (name == "tldr-3b-qlora")
        needed = Path(name, "requirements.txt").read_text()
        assert ("bitsandbytes==" in needed) == ("qlora" in name)
        assert "reasoning" not in needed and "openai" not in needed


def test_offline_a_model_whose_config_alone_is_cached_counts_as_unreached(monkeypatch, cli):
    cached, commit = Path("hub/models--me--model").absolute(), "0" * 40
    files = {"refs/main": commit, f"snapshots/{commit}/config.json": '{"model_type": "llama"}'}
    for name, text in files.items():
        (cached / name).parent.mkdir(parents=True)
        (cached / name).write_text(text)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert find_model("me/model").weights == "me/model"
    flags = "--profile cpu --model-name me/model --set learning_rate=1e-4 --output-dir s"
    status, out, _ = cli("script", *flags.split())
    assert status == 0 and "chat template was not checked" in out


@pytest.mark.slow
def test_each_profiles_script_trains_with_a_small_model(public_data):
    for name in PROFILE_NAMES:
        script(None, name, profile=name, **SMALL)
    run_scripts(*PROFILE_NAMES, steps=2)
    assert all(any(Path(f"{name}-out").glob("*.safetensors")) for name in PROFILE_NAMES)


@pytest.mark.slow
def test_it_runs_under_accelerate_launch():
    script(None, "two", profile="tiny", device="cpu")
    launch = ["-m", "accelerate.commands.launch", f"--config_file={engine_config('ddp')}"]
    run_scripts(
        "two", launcher=[*launch, "--num_processes=2", f"--main_process_port={free_port()}"]
    )
    assert Path("two-out/checkpoint-1/rng_state_1.pth").exists()


OWN_TASK = """
from pathlib import Path
from course_utils.rewards import completion_text, is_correct, make_length_reward
from course_utils.tasks import Rubric, Task
from neighbour import bonus

LIKED = Path(__file__).with_name("liked.txt").read_text()

def liked(completions, **_):
    return [text.count(LIKED) + is_correct(text, 4) for text in map(completion_text, completions)]

task = Task(
    [{"n": n} for n in range(60)],
    prompt="What is {n} plus 2?",
    rewards=Rubric([liked, make_length_reward(5), lambda **k: bonus(**k)], weights=[1, 0.5, 2]),
)

def has_its_parity(text, row):
    return bool(text) and len(text) % 2 == row["n"] % 2

checked = Task(task.rows, prompt=task.prompt, check=has_its_parity)
"""


def test_its_first_update_is_ours(tiny_run):
    """With the stock trainer and one seed, both draw the same rollouts."""
    Path("my task.py").write_text(OWN_TASK)
    Path("neighbour.py").write_text(
        "def bonus(completion_ids, **_):\n    return [i[0] % 3 for i in completion_ids]"
    )
    Path("liked.txt").write_text("=")
    recipes = {
        "usual": {"rewards": ["correctness", "repetition", "length"], "kl_coef": 0.1, "seed": 3},
        "own": {"task": "my task.py:task", "grpo": {"loss_type": "dr_grpo"}},
        "checked": {"task": "my task.py:checked", "lora_rank": 0},
        "further": {"start_from": tiny_run.folder, "rewards": ["neighbour.py:bonus"]},
        "four-bit": {"load_in_4bit": True, "rewards": ["neighbour.py:bonus"]},
    }
    runs = {n: train("tiny", trainer="stock", max_steps=1, **how) for n, how in recipes.items()}
    for name, run in runs.items():
        notes = script(run.folder, name).notes
        assert len(notes) == (name in ("own", "checked")) and all("liked.txt" in n for n in notes)
        assert_tidy(Path(name, "train.py"))
        assert_no_local_path(name)
        shutil.copy("liked.txt", name)
    for name in ("bookings", "countdown"):
        script(None, name, profile="tiny", task=name, max_new_tokens=4)
    assert "math-verify" in Path("own/requirements.txt").read_text().replace("_", "-")
    for file in ("my task.py", "neighbour.py", "liked.txt"):
        Path(file).unlink()
    run_scripts(*runs, "bookings", "countdown")
    for name, run in runs.items():
        assert_same_update(name, run)


MARKING = """
import json, runpy, sys
from trl import GRPOTrainer

GRPOTrainer.train = GRPOTrainer.save_model = lambda self: None
sys.path.insert(0, "out")
trainer = runpy.run_path("out/train.py")["trainer"]
row, replies = trainer.train_dataset[0], json.loads(input())
given = {name: [value] * len(replies) for name, value in row.items()}
given["prompts"] = given.pop("prompt")
given["completions"] = [[{"role": "assistant", "content": reply}] for reply in replies]
given["completion_ids"] = [trainer.eos_token_ids[:1]] * len(replies)
print(json.dumps([reward(**given) for reward in trainer.reward_funcs]))
"""


def test_its_rewards_are_the_runs_own(tiny):
    """With hedges, an answer in words among numbers, LaTeX, and a reward model in a folder."""
    rows = "".join(f"What is {n} plus {14 - n}?,14\n" for n in range(8))
    Path("q.csv").write_text(f"question,answer\n{rows}How many are left?,none\n")
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_pretrained(tiny, num_labels=1).save_pretrained("judge")
    AutoTokenizer.from_pretrained(tiny).save_pretrained("judge")
    how = {"dataset": "q.csv", "rewards": ["correctness"], "reward_model": "judge"}
    script(None, "out", profile="tiny", **how)
    assert_no_local_path("out")
    replies = ["7 + 7 = 14", "12 or 14", "It is not 14.", r"\boxed{\sqrt{196}}"]
    command = [sys.executable, "-c", WITHOUT_THE_COURSE + MARKING]
    printed = subprocess.check_output(command, input=json.dumps(replies), text=True)
    right, judged = json.loads(printed.splitlines()[-1])
    assert right == [1, 0, 0, is_correct(replies[-1], "14")]
    prompt = json.loads(Path("out/train.jsonl").read_text().splitlines()[0])["prompt"]
    assert judged == pytest.approx(load_reward_model("judge")([prompt] * 4, replies), abs=1e-5)


def test_a_file_that_a_reward_reads_is_named_and_not_copied():
    Path("key.txt").write_text("not-a-real-key")
    Path("helpers.py").write_text("ZERO = 0.0")
    Path("r.py").write_text(
        "from pathlib import Path\nfrom helpers import ZERO\n"
        "from course_utils.rewards import completion_text\n"
        "KEY = (Path(__file__).parent / 'key.txt').read_text()\n"
        "def r(completions, **_): return [ZERO] * len(completions)\n"
    )
    made = script(None, "out", profile="tiny", rewards=["r.py:r"])
    assert not list(Path("out").rglob("key.txt")) and "key.txt" in str(made)
    assert made.own_code == ["r.py", "helpers.py"] and Path("out/course_helpers").is_dir()


def test_code_and_rows_that_were_edited_after_the_run_are_refused():
    Path("q.csv").write_text(rows := "question\n" + "".join(f"Say {n}.\n" for n in range(9)))
    Path("r.py").write_text(code := "def r(completions, **_): return [0] * len(completions)\n")
    train("tiny", dataset="q.csv", rewards=["r.py:r"], max_steps=1, batch_size=2, output_dir="run")
    script("run", "as-it-was")
    Path("q.csv").write_text(rows + "Say 9.\n")
    with pytest.raises(CourseError, match=r"q.csv have changed.*--dataset"):
        script("run", "out")
    Path("r.py").write_text(code.replace("[0]", "[1]"))
    with pytest.raises(CourseError, match=r"r.py .*has changed.*--reward"):
        script("run", "out")
    script("run", "out", dataset="q.csv", rewards=["r.py:r"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, "0"),
        ({"CUDA_VISIBLE_DEVICES": "2,3"}, "2"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ""),
        ({"CUDA_VISIBLE_DEVICES": "2,3", "LOCAL_RANK": "1"}, "2,3"),
    ],
)
def test_one_process_sees_one_gpu_wherever_the_run_was_made(before, after, tiny_run):
    text = script(tiny_run.folder, "out").path.read_text()
    assert '"use_cpu": not gpu' in text and "use_cpu=True" not in text
    start = text.partition("import torch")[0] + "print(os.environ['CUDA_VISIBLE_DEVICES'])"
    assert (
        subprocess.check_output([sys.executable, "-c", start], env=before).decode().strip() == after
    )


def test_what_cannot_be_carried_over_is_named_and_nothing_is_overwritten():
    made = script(None, "out", profile="tiny", dynamic_sampling=2)
    assert "dynamic_sampling" in str(made) and "dynamic_sampling" in made.path.read_text()
    with pytest.raises(CourseError, match="--overwrite"):
        script(None, "out", profile="tiny")
    script(None, "out", profile="tiny", overwrite=True)
    Path("out/output").mkdir()
    with pytest.raises(CourseError, match="already holds other files"):
        script(None, "out", profile="tiny", overwrite=True)
