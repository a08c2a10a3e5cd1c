"""The site's source pages, made from the README, the manual, the lessons and the docstrings."""

import json
import re
import shutil
from base64 import b64encode
from html import escape
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from statistics import fmean
from typing import Any

import nbformat

import course_utils
from course_utils.lessons import recorded_answers, recorded_log, recorded_marks
from course_utils.lessons.address import Address
from course_utils.lessons.colab import LINK_TO_A_COPY, colab_copies, title_of, with_manual_at
from course_utils.lessons.exercises.framework import solution_text
from course_utils.lessons.notebooks import find_lessons

ROOT = Path(__file__).parents[1]
_TERM = re.compile(r"^\| ([A-Za-z][^|]*?) \|(?=[^|]*\|[^|]*\|$)", re.MULTILINE)
_DIAGRAM = re.compile(r"!\[([^]]+)\]\(attachment:([^)]+)\)")
_PLAYGROUND = "playground-"  # a cell with such a tag has that part of the playground above it


def _colab_link(name: str, root: str, address: Address) -> str:
    """Where Colab cannot fetch the lesson itself, its copy is there to download."""
    if link := address.colab_link(name):
        return f'<a href="{link}">Open in Colab</a>'
    saved_as = f"{Path(name).stem}.colab.ipynb"
    return f'<a href="{root}files/colab/{name}" download="{saved_as}">Copy for Colab</a>'


def _how_to_use_colab(address: Address, root: str) -> str:
    if address.opens_in_colab:
        return 'To run one in Colab, choose "Open in Colab" at its top, and then Runtime > Run all.'
    steps = "To run a lesson in Colab, download its copy, and there choose File > Upload notebook."
    wheel = f'<a href="{root}files/{address.wheel}">the wheel</a>'
    return steps if address.pip_source else f"{steps} Then drag {wheel} into Colab's Files pane."


def _anchor(term: str) -> str:
    return "term-" + re.sub(r"\W+", "-", term.lower())


def _glossary() -> tuple[str, dict[str, str]]:
    """The page with an anchor on each term, and each term's anchor."""
    symbols, heading, terms = (ROOT / "docs/glossary.md").read_text("utf-8").partition("## Terms")
    anchors = {
        word.lower(): _anchor(term) for term in _TERM.findall(terms) for word in term.split(", ")
    }
    anchored = _TERM.sub(lambda m: f'| <span id="{_anchor(m[1])}">{m[1]}</span> |', terms)
    return symbols + heading + anchored, anchors


def _link_terms(text: str, unused: dict[str, str]) -> str:
    """A lesson puts a term in bold where it explains it. The first such place gets a link."""

    def linked(found: re.Match[str]) -> str:
        word = found[1].lower()
        anchor = unused.pop(word, None) or unused.pop(word.removesuffix("s"), None)
        link = f'<a class="term" href="../docs/glossary.html#{anchor}">'
        return f"{link}{found[0]}</a>" if anchor else found[0]

    return re.sub(r"\*\*([\w@ -]+)\*\*", linked, text)


def _help_with(cell: Any, notebook: Any) -> list[Any]:
    """For a cell that checks an exercise, its hint and its solution, folded away."""
    code = "\n".join(each.source for each in notebook.cells if each.cell_type == "code")
    module = re.search(r"course_utils\.lessons\.exercises\.\w+", code)
    if not (module and (name := re.search(r"^([A-Z]\w*)\.check\(", cell.source, re.MULTILINE))):
        return []
    exercise = getattr(import_module(module[0]), name[1])
    solution = f"```python\n{solution_text(exercise.solved)}```"
    return [
        nbformat.v4.new_markdown_cell(
            f"<details><summary>Hint</summary><p>{escape(exercise.advice)}</p></details>\n"
            f"<details><summary>Solution</summary>\n\n{solution}\n\n</details>"
        )
    ]


def _chart(png: str, alt: str) -> str:
    image = f'<img src="data:image/png;base64,{png.strip()}" alt="{escape(alt)}">'
    return f'<div class="chart">{image}</div>'


def _lesson(path: Path, terms: dict[str, str], address: Address) -> Any:
    notebook, cells = nbformat.read(path, 4), []
    for cell in notebook.cells:
        for tag in cell.metadata.get("tags", []):
            if tag.startswith(_PLAYGROUND):
                part = f'<div class="playground" id="{tag}"></div>'
                # Before the cell's heading, so that it closes the section that explained it.
                cell.source = re.sub(r"(?m)^(?=## )", f"{part}\n\n", cell.source, count=1)
        if cell.cell_type == "markdown":
            cell.source = _link_terms(cell.source, terms)
            for alt, name in _DIAGRAM.findall(cell.source):
                chart = _chart(cell.attachments[name]["image/png"], alt)
                cell.source = cell.source.replace(f"![{alt}](attachment:{name})", chart)
        if "outputs" in cell:  # a finished progress bar leaves an empty output behind
            cell.outputs = [o for o in cell.outputs if any(o.get("data", o).values())]
        for output in cell.get("outputs", []):
            if png := output.get("data", {}).get("image/png"):  # MyST-NB would drop its alt text
                output.data = {"text/html": _chart(png, output.metadata["image/png"]["alt"])}
        cells += [cell, *_help_with(cell, notebook)]
    download = f'<a href="../files/notebooks/{path.name}" download>Download this notebook</a>'
    heading, _, rest = cells[0].source.partition("\n")
    ways = f"<p>{_colab_link(path.name, '../', address)} · {download}</p>"
    if not address.opens_in_colab:
        ways += f"<p>{_how_to_use_colab(address, '../')}</p>"
    cells[0].source = f"{heading}\n\n{ways}\n{rest}"
    notebook.cells = cells
    return notebook


def _api_pages() -> dict[str, str]:
    names = [name for _, name, _ in iter_modules(course_utils.__path__) if name[0] != "_"]
    modules = [import_module(f"course_utils.{name}") for name in names]
    pages, seen = {}, set[int]()
    for module in (each for each in modules if hasattr(each, "__all__")):
        # Sphinx does not see a name that is imported only when it is first used.
        vars(module).update({name: getattr(module, name) for name in module.__all__})
        offered = {name: id(getattr(module, name)) for name in module.__all__}
        left_out = ", ".join(["model_config", *(n for n in offered if offered[n] in seen)])
        seen |= set(offered.values())
        title = f"{module.__name__}\n{'=' * len(module.__name__)}"
        pages[f"api/{module.__name__}.rst"] = (
            f"{title}\n\n.. automodule:: {module.__name__}\n   :exclude-members: {left_out}\n"
        )
    return pages


def _contents(caption: str, entries: list[str]) -> str:
    return f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n" + "\n".join(entries) + "\n```\n"


def _recorded_run() -> str:
    """What the playground's slider shows, as a script, so that it needs no server."""
    log = recorded_log("seed-0")
    moments = {step: recorded_answers(f"seed-0-step-{step}", [4]) for step in (0, 10, 30, 70)}
    fields = ("question", "gold", "text", "correct")
    replies = {
        step: [{name: getattr(answer, name) for name in fields} for answer in scores.answers]
        for step, scores in moments.items()
    }
    return f"window.recordedRun = {json.dumps({'log': log, 'replies': replies})};\n"


def _front_page(address: Address) -> str:
    before = recorded_marks("wikisql", "published").accuracy
    after = fmean(fmean(recorded_marks("wikisql", f"seed-{seed}").correct) for seed in range(3))
    png = b64encode((ROOT / "docs/before-and-after.png").read_bytes()).decode()
    download = f'download <a href="files/{address.wheel}">the wheel</a>,'
    return (
        Path(__file__)
        .with_name("front.md")
        .read_text(encoding="utf-8")
        .format(
            lessons=len(find_lessons()),
            before=f"{before:.0%}",
            after=f"{after:.0%}",
            figure=_chart(png, f"Bars of accuracy: {before:.0%} before GRPO, {after:.0%} after."),
            in_colab=_how_to_use_colab(address, ""),
            get_the_wheel="make a new Python environment," if address.site else download,
            wheel=address.pip_source if address.site else address.wheel,
        )
    )


def _downloads(address: Address) -> dict[str, str]:
    """Each lesson and its Colab copy. Away from the clone, its links to the manual lead here."""
    files = {f"colab/{name}": text for name, text in colab_copies(ROOT, address).items()}
    for path in find_lessons():
        files[f"notebooks/{path.name}"] = with_manual_at(address, path.read_text(encoding="utf-8"))
    return {f"extra/files/{name}": text for name, text in files.items()}


def write_pages(source: Path, address: Address) -> None:
    (glossary, terms), lessons = _glossary(), find_lessons()
    shutil.copytree(ROOT / "docs", source / "docs")
    shutil.copytree(Path(__file__).with_name("static"), source / "static")
    for name in ("LICENSE", "CHANGELOG.md"):
        shutil.copy(ROOT / name, source)
    pages, api = {"docs/glossary.md": glossary, "static/recorded.js": _recorded_run()}, _api_pages()
    for path in lessons:
        pages[f"notebooks/{path.name}"] = nbformat.writes(_lesson(path, dict(terms), address))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    manual = re.findall(r"^\| \[[^]]+\]\((docs/\S+)\.md\)", readme, re.MULTILINE)
    titles = [f"{title_of(nbformat.read(p, 4))} <notebooks/{p.stem}>" for p in lessons]
    about = LINK_TO_A_COPY.sub(lambda found: _colab_link(found[1], "", address), readme)
    pages["about.md"] = about.replace("# GRPO course", "# About the course", 1)
    pages["index.md"] = (
        _front_page(address)
        + _contents("Lessons", titles)
        + _contents("Manual", ["about", *manual, "CHANGELOG"])
        + _contents("API reference", [name.removesuffix(".rst") for name in api])
    )
    for name, text in (pages | api | _downloads(address)).items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text, encoding="utf-8")
