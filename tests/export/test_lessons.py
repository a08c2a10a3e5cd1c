import shutil
from pathlib import Path

import papermill
import pytest

from course_utils.lessons import notebooks, trained_model
from course_utils.models.sources import REFERENCE_ADAPTER
from course_utils.profiles import load_profile


def test_a_lesson_takes_the_learners_run_but_not_a_side_experiment(tiny_run, capsys):
    for name in ("quickstart-2", "broken-on-purpose"):
        shutil.copytree(tiny_run.folder, Path("runs", name), copy_function=shutil.copyfile)
    assert trained_model(load_profile("tiny")).folder.parent.name == "quickstart-2"
    assert "your run quickstart-2" in capsys.readouterr().out


@pytest.mark.slow
def test_otherwise_it_takes_the_reference_adapter():
    assert trained_model(load_profile("cpu")).folder == REFERENCE_ADAPTER


@pytest.mark.slow
def test_lesson_15_runs_on_another_file_after_changing_one_cell():
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["Ticket text", "Team", "Urgent?"])
    for n in range(80):
        book.active.append(
            [f"Order {n} is {'late' if n % 2 else 'wrong'}", "ab"[n % 2], n % 3 == 0]
        )
    book.save("tickets.xlsx")
    cell = {"FILE": "tickets.xlsx", "TEXT_COLUMN": "Ticket text", "FIELDS": ["Team", "Urgent?"]}
    done = papermill.execute_notebook(
        notebooks.NOTEBOOKS / "15_your_own_task.ipynb",
        "out.ipynb",
        cell | {"PROFILE": "tiny", "MAX_STEPS": 2},
        kernel_name="python3",
    )
    shown = str([each.get("outputs") for each in done.cells])
    assert "Order" in shown and "held-out rows, of which 0 were trained on" in shown
    assert "Urgent?" in Path("runs/own-task/model/README.md").read_text(encoding="utf-8")
