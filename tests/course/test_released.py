"""A program written against a release must keep working. Add to released.txt, and never remove."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest
from safetensors.torch import load_file
from typer.main import get_command

import course_utils
from course_utils.cli import _app
from course_utils.evaluation import evaluate
from course_utils.export import merge, read_export, write_model_card
from course_utils.lessons import exercises
from course_utils.runs import read_run
from course_utils.training import train
from tests.course import first_release
from tests.course.checks import ROOT

RELEASED = Path(__file__).with_name("released.txt")


def offered():
    """Each folder's and each lesson's names, and each command's flags."""
    modules = [course_utils]
    for package in (course_utils, exercises):
        names = [name for _, name, _ in iter_modules(package.__path__) if name[0] != "_"]
        modules += [import_module(f"{package.__name__}.{name}") for name in names]
    found = {
        module.__name__: {name for name in module.__all__ if hasattr(module, name)}
        for module in modules
        if hasattr(module, "__all__")
    }
    for name, command in get_command(_app).commands.items():
        found[name] = {o for p in command.params for o in p.opts + p.secondary_opts if o[0] == "-"}
    return found


def only_keys_of(stored, today):
    """Later releases may report more than was stored."""
    if not isinstance(stored, dict):
        return today
    return {key: only_keys_of(value, today[key]) for key, value in stored.items()}


def test_what_is_offered_is_what_is_listed():
    lines = [line.split() for line in RELEASED.read_text(encoding="utf-8").splitlines()]
    assert offered() == {place.rstrip(":"): set(names) for place, *names in lines}


def test_what_the_first_release_offered_and_stored_still_works(tiny, tmp_path, monkeypatch):
    """It is one test, because running that release takes a process of its own."""
    command = ["git", "-C", ROOT, "archive", "a507862", "course_utils", "tests/course/released.txt"]
    if (archive := subprocess.run(command, capture_output=True)).returncode:
        pytest.skip("needs a clone with its history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    subprocess.run([sys.executable, "-c", Path(first_release.__file__).read_text()], check=True)

    names, released = json.loads(Path("signatures.json").read_text())
    today = first_release.signatures(names)
    for name, parameters in released.items():
        by_place = [p[0] for p in parameters if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert [p[0] for p in today[name]][: len(by_place)] == by_place, name
        now = {p[0]: p for p in today[name]}
        for parameter, kind, default in parameters:
            if kind.startswith("VAR_"):  # no caller can tell what it is called
                assert any(each[1] == kind for each in now.values()), name
                continue
            if (name, parameter) == ("course_utils.profiles.Profile", "learning_rate"):
                default = "None"  # it is worked out for the model: see the changelog
            assert now.pop(parameter)[1:] == [kind, default] or "_empty" in default, (
                name,
                parameter,
            )
        assert not [p for p in now.values() if "_empty" in p[2] and "VAR" not in p[1]], name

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
    assert evaluate("own").model.has_rewards
    monkeypatch.setenv("GRPO_COURSE_CACHE", "elsewhere")  # where this code was never trained with
    shutil.copytree(tiny, Path("elsewhere", Path(tiny).name))
    assert not evaluate("own").model.has_rewards and not evaluate("own-merged").model.has_rewards
    assert evaluate("own", trust_code=True).model.has_rewards
    monkeypatch.setenv("GRPO_COURSE_CACHE", str(Path(tiny).parent))

    summary = json.loads(Path("scores/evaluation.json").read_text())["summary"]
    assert read_export("merged").route == "original"
    assert "Measured on this model" in write_model_card("merged", "scores").read_text()
    again = evaluate("merged", baseline="base", limit=20, output_dir="scores")
    assert only_keys_of(summary, json.loads(json.dumps(again.to_dict()))) == summary
