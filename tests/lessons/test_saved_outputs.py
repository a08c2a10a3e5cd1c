"""Comparing a lesson's saved outputs with those of a new run, and holding it to its claims."""

import re
from copy import deepcopy

import nbformat
import pytest
from nbval import plugin as nbval

from course_utils.lessons import expect
from tests.course.checks import LESSONS

VARIES = "nbval-ignore-output"
each_notebook = pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)


class Comparer:
    """nbval's own comparison, without the second run of the notebook that its plugin would make."""

    colors = nbval.nocolors
    compare_outputs = nbval.IPyNbCell.compare_outputs
    not_compared = (  # as in nbval
        *("metadata", "traceback", "prompt_number", "output_type", "name", "execution_count"),
        *("application/vnd.jupyter.widget-view+json", "image/png", "image/jpeg"),
    )

    def format_output_compare(self, key, saved, fresh):
        self.comparison_traceback += [f"Saved {key}:", str(saved), "Now:", str(fresh)]

    def sanitize(self, text):
        return text


def code_cells(notebook):
    cells = (cell for cell in notebook.cells if cell.cell_type == "code")
    return [cell for cell in cells if "injected-parameters" not in cell.metadata.get("tags", [])]


def differences(saved, fresh):
    found = []
    for old, new in zip(code_cells(saved), code_cells(fresh), strict=True):
        outputs = (nbval.coalesce_streams(cell.outputs) for cell in (new, old))
        comparer = Comparer()
        if VARIES in old.metadata.get("tags", []):
            continue
        if not comparer.compare_outputs(*outputs, skip_compare=comparer.not_compared):
            found.append("\n".join([old.source, *comparer.comparison_traceback]))
    return found


@each_notebook
def test_each_lesson_has_numbers_that_are_checked(path):
    checked = [
        output.get("text") or output.data["text/plain"]
        for cell in nbformat.read(path, 4).cells
        if VARIES not in cell.metadata.get("tags", [])
        for output in cell.get("outputs", [])
    ]
    assert sum(bool(re.search(r"\d", text)) for text in checked) >= 2


def test_a_changed_number_fails():
    saved = nbformat.read(LESSONS[6], 4)
    fresh = deepcopy(saved)
    shown = next(c for c in fresh.cells if "1.4997" in str(c.get("outputs"))).outputs[0].data
    shown["text/plain"] = shown["text/plain"].replace("1.4997", "1.4998")
    (difference,) = differences(saved, fresh)
    assert "1.4998" in difference


def claims_that_did_not_hold(notebook):
    return [
        cell.source
        for cell in code_cells(notebook)
        if any("The text expects" in output.get("text", "") for output in cell.outputs)
    ]


@each_notebook
def test_every_claim_held_in_the_saved_run(path):
    assert claims_that_did_not_hold(nbformat.read(path, 4)) == []


@pytest.mark.parametrize(("outcomes", "faults"), [([True], 0), ([True, False], 1)])
def test_a_missed_claim_is_found(outcomes, faults, capsys):
    for holds in outcomes:
        expect(holds, "pigs fly")
    printed = nbformat.v4.new_output("stream", text=capsys.readouterr().out)
    cell = nbformat.v4.new_code_cell("expect(...)", outputs=[printed])
    assert len(claims_that_did_not_hold(nbformat.v4.new_notebook(cells=[cell]))) == faults
