"""The lessons in a real kernel, stopped and restarted as a reader would."""

import re
import shutil
import time
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from safetensors.torch import load_file

from course_utils.runs import read_run
from tests.course.checks import LESSONS

pytestmark = pytest.mark.slow
CELLS = [cell.source for cell in nbformat.read(LESSONS[0], 4).cells if cell.cell_type == "code"]
TRAIN, BUILD, CONFIG, MERGE = (
    next(place for place, source in enumerate(CELLS) if text in source)
    for text in ("trainer.train()", "FastGRPOTrainer(", "GRPOConfig(", "merge(run")
)
STEPS = 24


class Notebook:
    def __init__(self):
        self.kernel, self.client = start_new_kernel(kernel_name="python3")

    def run(self, *sources, stop_at=None, how=None):
        """What the cells show. `how` is called once the run in `stop_at` has logged 12 steps."""
        shown = []
        for source in sources:
            request = self.client.execute(source, stop_on_error=False)
            if stop_at:
                log, deadline = Path("runs", stop_at, "metrics.jsonl"), time.monotonic() + 300
                while not log.exists() or log.read_text().count("\n") < 12:
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                if how() == "dead":
                    return ""
            while True:
                message = self.client.get_iopub_msg(timeout=300)
                if message["parent_header"].get("msg_id") != request:
                    continue
                if (content := message["content"]).get("execution_state") == "idle":
                    break
                shown.append(content.get("data", {}).get("text/plain"))
                shown += [content.get("text", ""), *content.get("traceback", [])]
        return "\n".join(filter(None, shown))

    def from_the_top(self):
        self.run(f"PROFILE, MAX_STEPS = 'tiny', {STEPS}", *CELLS[1:TRAIN])

    def crash(self):
        self.kernel.restart_kernel(now=True)
        self.client.wait_for_ready(timeout=300)
        return "dead"


@pytest.fixture
def notebook(tiny):
    opened = Notebook()
    yield opened
    opened.client.stop_channels()
    opened.kernel.shutdown_kernel(now=True)


def assert_as_unbroken(name):
    ours, theirs = (read_run(Path("runs", each)) for each in (name, "quickstart"))
    assert [entry["step"] for entry in ours.metrics()] == list(range(1, STEPS + 1))
    new, old = (load_file(r.final_model / "adapter_model.safetensors") for r in (ours, theirs))
    assert all(new[key].allclose(old[key], atol=1e-6) for key in old)


def test_however_it_is_stopped_it_ends_with_the_weights_of_an_unbroken_run(notebook):
    notebook.from_the_top()
    notebook.run(CELLS[TRAIN])
    again = notebook.run(CELLS[TRAIN])
    assert "has finished" in again and "Reward against training step" in again

    notebook.run(*CELLS[CONFIG:TRAIN])
    said = notebook.run(CELLS[TRAIN], stop_at="quickstart-2", how=notebook.kernel.interrupt_kernel)
    assert "run this cell again" in said and "--" not in said and "Traceback" not in said, said
    assert "Resuming from checkpoint-" in notebook.run(CELLS[TRAIN])
    assert_as_unbroken("quickstart-2")

    notebook.run(*CELLS[CONFIG:TRAIN])
    notebook.run(CELLS[TRAIN], stop_at="quickstart-3", how=notebook.kernel.interrupt_kernel)
    assert "Resuming from checkpoint-" in notebook.run(CELLS[BUILD], CELLS[TRAIN])
    assert_as_unbroken("quickstart-3")

    notebook.run(*CELLS[CONFIG:TRAIN])
    notebook.run(CELLS[TRAIN], stop_at="quickstart-4", how=notebook.crash)
    notebook.from_the_top()
    assert "Resuming from checkpoint-" in notebook.run(CELLS[TRAIN])
    assert_as_unbroken("quickstart-4")
    assert not Path("runs/quickstart-5").exists()

    assert notebook.run(CELLS[MERGE], CELLS[MERGE]).count("MB of weights") == 4
    said = notebook.run(CELLS[TRAIN])
    assert "run the cell that builds it again" in said and "\n" not in said


# Presses Stop in the second step of the first long GRPO run, and again while that is saving.
PRESS_STOP = """
import signal
from course_utils.training import run_keeper
from transformers import Trainer

def pressing_stop(method, is_time):
    def pressed(self, *arguments, **options):
        if is_time(self):
            signal.raise_signal(signal.SIGINT)
        return method(self, *arguments, **options)
    return pressed

def is_in_second_step(keeper):
    return keeper.finds_stopped_run and keeper._is_grpo and keeper.trainer.state.global_step == 1

def is_stopping(trainer):
    return hasattr(trainer, "run_keeper") and trainer.run_keeper._is_stopping

Keeper = run_keeper.RunKeeper
Keeper.on_step_begin = pressing_stop(Keeper.on_step_begin, is_in_second_step)
Trainer._save_rng_state = pressing_stop(Trainer._save_rng_state, is_stopping)
"""
# Every other lesson trains only the tiny model, or for a few steps, which is over in moments.
LONG_RUNS = [
    path
    for path in LESSONS
    if re.search(r'resume=."auto|train_on\(', path.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("path", LONG_RUNS, ids=lambda path: path.stem)
def test_after_stop_twice_and_a_restart_run_all_goes_on_from_the_checkpoint(path, notebook, tiny):
    profile = "tiny"
    if 'resume=\\"auto' not in path.read_text(
        encoding="utf-8"
    ):  # the tiny model's runs start again
        shutil.copytree(tiny, "small")
        model = Path("small").absolute().as_posix()
        Path(profile := "small.toml").write_text(f'base = "tiny"\nmodel_name = "{model}"')
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    cells[0] += f"\nPROFILE, MAX_STEPS = '{profile}', {3 if profile == 'tiny' else 6}"
    notebook.run(PRESS_STOP)
    stopped_in = next(n for n, cell in enumerate(cells) if "was stopped." in notebook.run(cell))
    notebook.crash()
    said = notebook.run(*cells[: stopped_in + 1])
    assert "Resuming from checkpoint-2." in said and "Traceback" not in said, said
