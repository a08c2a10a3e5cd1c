from pathlib import Path
from zipfile import ZipFile

import pytest

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.export import archive, merge, pack
from course_utils.models.sources import find_model
from course_utils.training import train


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_zip_and_a_copy_hold_the_whole_model(cli, merged):
    assert cli("pack", merged, "out/mine.zip")[0] == cli("pack", merged, "drive/mine")[0] == 0
    with ZipFile("out/mine.zip") as archive:
        archive.extractall("opened")
    assert contents("opened/mine") == contents("drive/mine")
    changed = contents("drive/mine").items() ^ contents(merged).items()
    assert {name for name, _ in changed} == {
        "trained_with.json",
        "questions.txt",
    }  # one loses its paths


TASK = """
from course_utils.tasks import Task
rows = [{"question": f"What is {n} plus 2?", "answer": n + 2} for n in range(100)]
task = Task(rows, system_prompt="/be/brief")
"""


def test_only_known_files_go_and_no_local_path(cli, tiny, tmp_path):
    Path("t.py").write_text(TASK)
    run = train("tiny", task="t.py:task", max_steps=1, batch_size=2, output_dir=tmp_path / "run")
    for number, folder in enumerate([run.final_model, merge(run.folder, "model")]):
        for name in ("prod.env", "customers.csv", "secrets.json", "dump.bin"):
            (folder / name).write_text("private stuff")
        status, out, _ = cli("pack", folder, copy := f"copy-{number}")
        assert status == 0 and "Left out: customers.csv, dump.bin, prod.env, secrets.json" in out
        for name, content in contents(copy).items():
            for secret in ("private stuff", str(tmp_path), str(Path(tiny).parent)):
                assert secret.encode() not in content, name
        assert find_model(copy).profile.system_prompt == "/be/brief"
        assert evaluate(copy, limit=4).model.answers == evaluate(folder, limit=4).model.answers


def test_a_run_gives_its_final_model_without_the_trainers_pickle(tiny_run):
    expected = contents(tiny_run.final_model).keys() - {"training_args.bin", "questions.txt"}
    assert contents(pack(tiny_run.folder, "copy")).keys() == expected


@pytest.mark.parametrize("destination", ["mine.zip", "mine"])
def test_it_replaces_its_own_work_only_when_asked(merged, destination):
    pack(merged, destination)
    with pytest.raises(CourseError, match="--overwrite"):
        pack(merged, destination)
    assert pack(merged, destination, overwrite=True).exists()


def test_it_never_replaces_other_files_or_writes_into_the_model(merged, tiny_run, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "config.json").write_text("mine")
    for destination in ("notes", tiny_run.folder, merged, merged / "inner.zip", tmp_path):
        with pytest.raises(CourseError, match="Choose another"):
            pack(merged, destination, overwrite=True)
    with pytest.raises(CourseError, match="holds no model"):
        pack("notes", "notes.zip")


def test_a_drive_that_is_not_mounted_is_noticed(merged, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_COLAB_DRIVE", tmp_path.resolve() / "drive")
    with pytest.raises(CourseError, match="not mounted"):
        pack(merged, "drive/MyDrive/mine")
    assert not Path("drive").exists()
