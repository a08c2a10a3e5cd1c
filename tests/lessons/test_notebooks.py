import re

import nbformat
import pytest

from course_utils.lessons import notebooks
from course_utils.profiles import load_profile
from course_utils.training import grpo_config, lora_config
from tests.lessons.test_saved_outputs import differences

NOTEBOOKS = sorted(notebooks.NOTEBOOKS.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# Loaded by the kernel as it starts: notes and refuses any look-up of another machine.
# It also has the garbage collector look at each object only once, which saves seconds a lesson.
NO_NETWORK = """
import gc, sys

gc.set_threshold(100_000)
gc.callbacks.append(lambda phase, _: phase == "stop" and gc.freeze())

def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1"):
        open("network.log", "a").write(f"{arguments[0]}\\n")
        raise OSError("no network")

sys.addaudithook(refuse)
open("network.log", "a").close()
"""


def outputs(path):
    return [out for cell in nbformat.read(path, 4).cells for out in cell.get("outputs", [])]


@each_notebook
def test_it_runs_on_tiny_with_no_network_and_gives_its_saved_outputs(
    path, tiny, cli, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text(NO_NETWORK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cap = ("--max-steps", 2)
    if path == NOTEBOOKS[0]:  # the first lesson runs in full, and must build the tiny model too
        cap = ()
        monkeypatch.setenv("GRPO_COURSE_CACHE", str(tmp_path / "cache"))
    status, out, _ = cli("run", path.name[:2], "--profile", "tiny", "--output-dir", "out", *cap)
    assert status == 0 and "pass" in out, out
    assert (tmp_path / "network.log").read_text() == ""
    assert not [o.text for o in outputs(tmp_path / "out" / path.name) if o.get("name") == "stderr"]
    changed = differences(nbformat.read(path, 4), nbformat.read(tmp_path / "out" / path.name, 4))
    assert not changed, "\n\n".join(changed)


def test_a_failing_notebook_fails_the_command_and_the_rest_still_run(cli, tmp_path, monkeypatch):
    for name, source in (("01_bad", "1 / 0"), ("02_good", "assert MAX_STEPS == 3")):
        parameters = nbformat.v4.new_code_cell("PROFILE = 'auto'\nMAX_STEPS = None")
        parameters.metadata.tags = ["parameters"]
        notebook = nbformat.v4.new_notebook(cells=[parameters, nbformat.v4.new_code_cell(source)])
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, tmp_path / f"{name}.ipynb")
    monkeypatch.setattr(notebooks, "NOTEBOOKS", tmp_path)
    status, out, _ = cli("run", "--profile", "tiny", "--max-steps", 3)
    assert status == 1 and "ZeroDivisionError" in out
    assert re.search(r"01_bad +fail", out) and re.search(r"02_good +pass", out)


def test_the_settings_written_out_in_lesson_00_are_the_cpu_profiles():
    """No run on another profile uses them."""
    cells = nbformat.read(NOTEBOOKS[0], 4).cells
    source = next(c.source for c in cells if c.cell_type == "code" and "GRPOConfig(" in c.source)
    profile = load_profile("cpu")
    settings = profile.replace(max_steps=profile.quickstart_steps, save_steps=10)
    exec(source, names := {"profile": profile, "steps": settings.max_steps})
    ours = names["config"].to_dict()
    theirs = grpo_config(settings, ours["output_dir"]).to_dict()
    # SmolLM2 has no dropout, and max_steps overrides the epochs.
    harmless = {"disable_dropout", "num_train_epochs", "disable_tqdm", "save_total_limit"}
    assert {name for name in ours if ours[name] != theirs[name]} <= harmless
    assert names["lora"] == lora_config(settings)
