"""Runs lessons on the `cpu` profile, saves their outputs in notebooks/, and says what they cost.

python benchmarks/save_lesson.py 00
"""

import os
import resource
import sys
from base64 import b64decode

import nbformat

from course_utils.lessons import build_colab, run_notebooks
from course_utils.lessons.notebooks import NOTEBOOKS
from course_utils.profiles import detect_hardware


def without_run_details(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Take out papermill's own cell, timings and paths. The outputs stay as they are."""
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.tags]
    notebook.metadata = {name: notebook.metadata[name] for name in ("kernelspec", "language_info")}
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.tags else {}
    return notebook


def save_readme_figure() -> None:
    lesson = nbformat.read(next(NOTEBOOKS.glob("20_*.ipynb")), as_version=4)
    cell = next(c for c in lesson.cells if "display.accuracy_intervals(" in c.source)
    png = b64decode(cell.outputs[-1].data["image/png"])
    (NOTEBOOKS.parent / "docs" / "before-and-after.png").write_bytes(png)


def main() -> None:
    os.environ["GRPO_COURSE_STRICT"] = "1"
    for result in run_notebooks(sys.argv[1:], profile="cpu"):
        if result.error:
            sys.exit(f"{result.output}, {result.error}")
        notebook = without_run_details(nbformat.read(result.output, as_version=4))
        nbformat.write(notebook, NOTEBOOKS / f"{result.name}.ipynb")
        save_readme_figure()
        build_colab(root=NOTEBOOKS.parent)
        print(f"{result.name}: {result.seconds / 60:.1f} min")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"Peak memory {peak / 1e9 * (1 if sys.platform == 'darwin' else 1024):.1f} GB")
    print(detect_hardware())


if __name__ == "__main__":
    main()
