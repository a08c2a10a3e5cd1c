"""`build_colab`: each lesson as a notebook that stands alone in Colab. See docs/colab.md."""

import ast
import json
import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import nbformat

from course_utils._files import require_writable, write_text
from course_utils.errors import CourseError, first_line
from course_utils.lessons.notebooks import LESSON_FILES, NOTEBOOKS, find_lessons

_COLAB = "https://colab.research.google.com"
_ON_GITHUB = re.compile(
    r"(?:https://(?:www\.)?github\.com/|(?:ssh://)?git@github\.com[:/])"
    r"(?P<project>[\w.-]+/[\w.-]+?)(?:\.git)?(?:/tree/(?P<branch>[\w./-]+?))?/?"
)
_EXAMPLE = "Give one such as https://github.com/OWNER/NAME, with /tree/BRANCH if it is not main."

_PROFILES = ["auto", "tiny", "cpu", "t4", "a100"]
_LESSON_LINK = re.compile(r"(?<=\]\()\d\d_\w+\.ipynb(?=\))")
_FIELD_TYPES = {str: "string", int: "integer", bool: "boolean"}
_PARAMETER = re.compile(r"(?P<name>[A-Z_]+) = (?P<value>.+?)(?:  # (?P<meaning>.+))?")

_SETTING = re.compile(r"(\[tool\.grpo-course\][^[]*?^repository = ).*", re.MULTILINE)
_BADGE = re.compile(r"\[!\[Open in Colab\]\([^)]*\)\]\([^)]*?(\d\d_\w+\.ipynb)\)")


@dataclass(frozen=True)
class Address:
    url: str = ""  # empty while the project has no public home

    @classmethod
    def parse(cls, text: str) -> "Address":
        url = text.strip().removeprefix("git+")
        if match := _ON_GITHUB.fullmatch(url):
            branch = f"/tree/{match['branch']}" if match["branch"] else ""
            return cls(f"https://github.com/{match['project']}{branch}")
        if re.match(r"https?://[^/]*@|ssh://[^/]*:[^/]*@", url):
            raise CourseError("That address holds a login, which every copy would show. Remove it.")
        is_git_url = re.fullmatch(r"(https?|ssh|file)://[\w.:@~%+-]*/[\w.:@~%+/-]+", url)
        if url and (not is_git_url or urlsplit(url).hostname in ("github.com", "www.github.com")):
            raise CourseError(f"'{text}' is not the address of a repository. {_EXAMPLE}")
        return cls(url)

    @property
    def opens_in_colab(self) -> bool:
        """Whether the address is on GitHub, the only host from which Colab opens notebooks."""
        return _ON_GITHUB.fullmatch(self.url) is not None

    @property
    def pip_source(self) -> str:
        url = self.url.replace("/tree/", "@", 1) if self.opens_in_colab else self.url
        return f"git+{url}" if url else ""

    def colab_link(self, lesson: str) -> str | None:
        if match := _ON_GITHUB.fullmatch(self.url):
            branch = match["branch"] or "main"
            return f"{_COLAB}/github/{match['project']}/blob/{branch}/colab/{lesson}"
        return None

    def badge(self, lesson: str, otherwise: str = f"{_COLAB}/") -> str:
        """Return the Markdown of a lesson's "Open in Colab" badge.

        With nowhere for Colab to fetch the lesson from, it leads to `otherwise`.
        """
        image = f"![Open in Colab]({_COLAB}/assets/colab-badge.svg)"
        return f"[{image}]({self.colab_link(lesson) or otherwise})"


def as_form(parameters: str) -> str:
    """A parameters cell with a form field for each line. The values stay as they are."""
    lines = ["# @title Settings"]
    for line in parameters.splitlines():
        if not (match := _PARAMETER.fullmatch(line)):
            lines.append(line)
            continue
        name, value, meaning = match.groups()
        if name == "PROFILE":
            meaning = "`auto` is the recipe that the text describes, on a GPU if there is one"
            field = f"{json.dumps(_PROFILES)} {{allow-input: true}}"
        else:
            kind = _FIELD_TYPES.get(type(ast.literal_eval(value)), "raw")
            field = f'{{type: "{kind}"}}'
            if kind == "raw" and name != "MAX_STEPS":
                meaning = f"{meaning}. Put text in quotes" if meaning else "put text in quotes"
        if meaning:
            lines.append(f"# @markdown **{name}**: {meaning}.")
        lines.append(f"{name} = {value}  # @param {field}")
    return "\n".join(lines)


def _navigation(name: str, titles: Mapping[str, str]) -> str:
    names = list(titles)
    place = names.index(name)
    neighbours = {"Previous": names[max(place - 1, 0) : place], "Next": names[place + 1 :][:1]}
    links = [f"{side}: [{titles[n]}]({n})" for side, found in neighbours.items() for n in found]
    return " · ".join(links)


def _opening(name: str, titles: Mapping[str, str], address: Address) -> str:
    upload = "" if address.opens_in_colab else " In Colab, open it with File > Upload notebook."
    return (
        f"{address.badge(name)}\n\n{_navigation(name, titles)}\n\n"
        f"This copy stands alone.{upload} Read it as it is, or choose Runtime > Run all. "
        "Its outputs and text come from a run on a CPU. On a GPU, `auto` uses the same model and "
        "recipe, so expect much the same results, sooner."
    )


def _first_cell(address: Address) -> Any:
    source = Path(__file__).with_name("first_cell.py").read_text(encoding="utf-8").rstrip()
    source = source.replace('SOURCE = ""', f"SOURCE = {json.dumps(address.pip_source)}", 1)
    return nbformat.v4.new_code_cell(source, id="colab-set-up", metadata={"cellView": "form"})


def title_of(lesson: Any) -> str:
    """Return a lesson's title: `03 · Reward design`, from `# 03 · Reward design: paying for…`."""
    return re.split(r"[:\n]", lesson.cells[0].source.removeprefix("# "))[0]


def _write_out_attachments(cell: Any) -> None:
    """Write a cell's attached images inline, since Colab does not show attachments."""
    for name, forms in cell.pop("attachments", {}).items():
        kind, content = next(iter(forms.items()))
        cell.source = cell.source.replace(f"(attachment:{name})", f"(data:{kind};base64,{content})")


def colab_copy(name: str, lesson: Any, titles: Mapping[str, str], address: Address) -> Any:
    """Return the copy of a lesson that stands alone in Colab.

    `titles` maps the file name of every lesson to its title, in order.
    """
    copy = deepcopy(lesson)
    opening = nbformat.v4.new_markdown_cell(_opening(name, titles, address), id="colab-opening")
    closing = nbformat.v4.new_markdown_cell(_navigation(name, titles), id="colab-closing")
    copy.cells = [opening, _first_cell(address), *copy.cells, closing]
    for cell in copy.cells:
        if cell.cell_type == "markdown":
            cell.source = _LESSON_LINK.sub(lambda m: address.colab_link(m[0]) or m[0], cell.source)
            _write_out_attachments(cell)
        elif "parameters" in cell.metadata.get("tags", []):
            cell.source = as_form(cell.source)
    copy.metadata.accelerator = "GPU"
    copy.metadata.colab = {"gpuType": "T4", "provenance": [], "toc_visible": True}
    return copy


def _stored_address(root: Path) -> str | None:
    """Return the address in pyproject.toml, or None if `root` is not a clone of the course."""
    try:
        settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
        return str(settings["tool"]["grpo-course"]["repository"])
    except (OSError, KeyError, ValueError):
        return None


def _find_clone(root: str | Path | None) -> Path:
    here = Path.cwd()
    places = [here, *here.parents, NOTEBOOKS.parent] if root is None else [Path(root).expanduser()]
    for place in places:
        if _stored_address(place) is not None:
            return place
    raise CourseError(
        "colab/ is built in a clone of the course, whose pyproject.toml has [tool.grpo-course]. "
        "Run this in one."
    )


def _read_lesson(path: Path) -> Any:
    try:
        lesson = nbformat.read(path, as_version=4)
        title_of(lesson)
    except (ValueError, LookupError, AttributeError, nbformat.ValidationError) as error:
        raise CourseError(f"{path} is not a lesson ({first_line(error)}). Restore it.") from None
    return lesson


def _wanted_files(root: Path, address: Address) -> dict[Path, str]:
    lessons = {path.name: _read_lesson(path) for path in find_lessons(root / "notebooks")}
    titles = {name: title_of(lesson) for name, lesson in lessons.items()}
    files = {
        root / "colab" / name: nbformat.writes(colab_copy(name, lesson, titles, address)) + "\n"
        for name, lesson in lessons.items()
    }
    if (readme := root / "README.md").exists():
        files[readme] = _BADGE.sub(
            lambda match: address.badge(match[1], otherwise=f"colab/{match[1]}"),
            readme.read_text(encoding="utf-8"),
        )
    settings = root / "pyproject.toml"
    files[settings] = _SETTING.sub(
        lambda match: match[1] + json.dumps(address.url), settings.read_text(encoding="utf-8")
    )
    return files


def _is_generated(path: Path) -> bool:
    return b'"id": "colab-set-up"' in path.read_bytes()


def build_colab(
    repo: str | None = None, *, check: bool = False, root: str | Path | None = None
) -> list[Path]:
    """Bring colab/ and the README's badges up to date, and return the files that were stale.

    `repo` becomes the stored address, and "" clears that. With `check`, nothing is written.
    `root` is the clone: by default the one that you are in, or else the one that is installed.
    """
    root = _find_clone(root)
    address = Address.parse((_stored_address(root) or "") if repo is None else repo)
    files = _wanted_files(root, address)
    changed = [
        path
        for path, text in files.items()
        if not path.is_file() or path.read_text(encoding="utf-8", errors="replace") != text
    ]
    copies = sorted((root / "colab").glob(LESSON_FILES))
    left_over = [path for path in copies if path not in files and _is_generated(path)]
    if not check:
        require_writable(root / "colab", "clone")
        for path in changed:
            write_text(path, files[path])
        for path in left_over:
            path.unlink()
    return [path.relative_to(root) for path in changed + left_over]
