"""A run finds its task again, and runs code only if this machine has trained with it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.export import merge
from course_utils.tasks import Task, registry
from course_utils.training import train

TASK = """
from pathlib import Path
from course_utils.tasks import Task
from task_helper import MARK

Path(__file__).with_name("was-run").touch()
task = Task("rows.csv", prompt="What is {a} plus 2?", check=lambda text, row: MARK in text)
"""


@pytest.fixture
def project(new_machine, tiny, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    Path("mine.py").write_text(TASK)
    Path("task_helper.py").write_text("MARK = '='")
    Path("rows.csv").write_text("a\n" + "\n".join(map(str, range(60))))
    shutil.copytree(tiny, "base")
    run = train(
        "tiny",
        task="mine.py:task",
        model_name="base",
        output_dir="runs/a",
        max_steps=2,
        save_steps=1,
    )
    Path("was-run").unlink()
    monkeypatch.chdir(tmp_path)
    return folder, run


def unfinish(run):
    for name in ("final_model", "checkpoint-2"):
        shutil.rmtree(Path(run, name))


def test_from_another_folder_and_after_the_project_has_moved(project, warned):
    merge("project/runs/a", "project/merged")
    before = evaluate("project/runs/a")
    Path("elsewhere").mkdir()
    Path("project").rename("elsewhere/moved")
    for model in ("runs/a", "runs/a/checkpoint-2", "merged"):
        after = evaluate(f"elsewhere/moved/{model}", baseline="base")
        assert (after.model, after.train_overlap) == (before.model, 0)
    assert evaluate(merge("elsewhere/moved/runs/a", "outside")).model == before.model
    unfinish("elsewhere/moved/runs/a")
    assert len(train(output_dir="elsewhere/moved/runs/a", resume=True).metrics()) == 2
    assert not warned.text


def test_a_task_that_cannot_be_loaded_is_not_replaced(project):
    Path("project/mine.py").write_text("1 / 0")
    with pytest.raises(CourseError, match="line 1 with ZeroDivisionError"):
        evaluate("project/runs/a")
    Path("project/mine.py").unlink()
    with pytest.raises(CourseError, match=r"mine\.py, which is not there now"):
        evaluate("project/runs/a")
    assert merge("project/runs/a", "merged").exists()


def test_code_from_elsewhere_is_run_only_when_asked(project, new_machine, warned):
    new_machine()
    for model in ("project/runs/a", merge("project/runs/a", "merged")):
        with pytest.raises(CourseError, match="--trust-code"):
            evaluate(model)
    Path("project/runs/a/final_model/questions.txt").unlink()  # as in a download
    evaluate("tiny", baseline="project/runs/a", task="arithmetic", limit=2)
    assert "Cannot check these rows" in warned.text
    with pytest.raises(CourseError, match="--trust-code"):
        train(output_dir="project/runs/a", resume=True)
    assert not Path("project/was-run").exists()
    assert (
        evaluate("project/runs/a", trust_code=True).model
        == evaluate("project/runs/a", task="project/mine.py:task").model
    )


def test_a_trusted_file_does_not_vouch_for_other_neighbours(project):
    Path(shutil.copytree("project", "download"), "task_helper.py").write_text("MARK = 'other'")
    with pytest.raises(CourseError, match="--trust-code"):
        evaluate("download/runs/a")


def test_edited_code_is_still_trusted_but_does_not_resume(project, warned):
    Path("project/task_helper.py").write_text("MARK = '+'")
    evaluate("project/runs/a")
    assert "mine.py has changed since training" in warned.text
    unfinish("project/runs/a")
    with pytest.raises(CourseError, match=r"the code of mine\.py has changed"):
        train(output_dir="project/runs/a", resume=True)


def test_a_task_made_in_memory_must_be_given_again_in_another_process(monkeypatch):
    def rows(split):
        return [f"What is {n} plus {len(split)}?" for n in range(4)]

    task = Task(rows, check=lambda text, row: "=" in text)
    run = train("tiny", task=task, max_steps=2, save_steps=1)
    first = evaluate(run.folder).model
    monkeypatch.setattr(registry, "_in_memory", {})
    with pytest.raises(CourseError, match="Pass it again as task="):
        evaluate(run.folder)
    assert evaluate(run.folder, task=task).model == first
    unfinish(run.folder)
    changed = Task(rows, check=lambda text, row: "+" in text)
    with pytest.raises(CourseError, match="the code of check has changed"):
        train(output_dir=run.folder, resume=True, task=changed)
    assert len(train(output_dir=run.folder, resume=True, task=task).metrics()) == 2


def test_a_task_that_was_imported_is_recorded_by_its_file(project, monkeypatch):
    monkeypatch.syspath_prepend(project[0])
    shutil.copy("project/mine.py", "project/imported_task.py")
    from imported_task import task

    assert (
        train("tiny", task=task, max_steps=1).profile.task
        == f"{project[0] / 'imported_task.py'}:task"
    )


def test_naming_a_runs_own_task_does_not_vouch_for_its_rewards(new_machine):
    Path("pay.py").write_text("def pay(completions, **_): return [0] * len(completions)")
    run = train("tiny", task="arithmetic", rewards=["pay.py:pay"], max_steps=1)
    new_machine()
    with pytest.raises(CourseError, match="--trust-code"):
        train(start_from=run.folder, task="arithmetic")


def test_a_profile_file_keeps_its_token_limit_beside_its_task():
    Path("own.py").write_text(
        "from course_utils.tasks import Task\ntask = Task('arithmetic', max_new_tokens=9)"
    )
    Path("own.toml").write_text('base = "tiny"\ntask = "own.py:task"\nmax_new_tokens = 5')
    assert train("own.toml", max_steps=1).profile.max_new_tokens == 5


def test_a_file_of_rows_is_found_beside_a_script_that_is_run_from_elsewhere():
    Path("folder").mkdir()
    Path("rows.csv").write_text("question,answer\nThe wrong file,0")
    Path("folder/rows.csv").write_text("question,answer\nThe right file,1")
    Path("folder/main.py").write_text(
        "from course_utils.tasks import Task, load_task, registry\n"
        "task = Task('rows.csv')\n"
        "handed_over = load_task(registry.name_of(Task('rows.csv')))\n"
        "assert task.load()[0]['answer'] == handed_over.load()[0]['answer'] == '1'"
    )
    subprocess.run([sys.executable, "folder/main.py"], check=True)
