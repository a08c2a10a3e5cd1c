"""The code that goes beside a script: the user's files, and the folders of ours that they need.

Everything is copied whole, so a reward in the script is the very code that it was in the run.
Only the name of our package changes.
"""

import ast
import re
import sys
import tokenize
from collections.abc import Iterable, Iterator
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

from course_utils.tasks.user_code import with_neighbours

_OURS = "course_utils"
_PACKAGE = Path(__file__).parents[1]
_ONLY_FOR = {"openai": "make_judge_reward", "reasoning_gym": "reasoning-gym:"}
_FILE_NAME = re.compile(r"[\w.][\w. /-]{0,200}")


def _imported(node: ast.AST) -> Iterator[str]:
    """Yield the dotted name of everything that some code imports when it runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from _imported(child)


def _files_named(source: str, folder: Path) -> set[str]:
    constants = (n.value for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Constant))
    names = {text for text in constants if isinstance(text, str) and _FILE_NAME.fullmatch(text)}
    return {name for name in names if (folder / name).is_file()}


class Luggage:
    """The files that must lie beside the script, and the libraries that they import."""

    def __init__(self, users_files: Iterable[Path]) -> None:
        self.files: dict[str, bytes] = {}
        self.users_copies: list[str] = []
        self.left_behind: set[Path] = set()  # files that the user's code names
        self._modules: dict[Path, str] = {}
        self._taken: set[str] = set()
        self._libraries: set[str] = set()
        self._users_libraries: set[str] = set()
        self._in_use = {
            each.relative_to(file.parent).parts[0].removesuffix(".py")
            for file in users_files
            for each in with_neighbours(file)
        }
        self._package = "course_helpers" if "helpers" in self._in_use else "helpers"

    def requirements(self, program: str) -> set[str]:
        """Name the libraries to install. One of ours that is not installed here is not needed."""
        installed = packages_distributions()
        code = program + "".join(self.files[name].decode() for name in self.users_copies)
        unused = {library for library, sign in _ONLY_FOR.items() if sign not in code}
        names = ((self._libraries - unused) & installed.keys()) | self._users_libraries
        names -= {_OURS, *self._in_use, *sys.stdlib_module_names}
        return {installed.get(name, [name])[0] for name in names}

    def take_ours(self, thing: Any) -> tuple[str, str]:
        """Copy what a function or class of ours needs. Return its new module, and its name."""
        self._take_module(thing.__module__)
        return thing.__module__.replace(_OURS, self._package, 1), thing.__name__

    def take_users(self, file: Path) -> str:
        """Copy a file and the neighbours that it imports, and return its name as a module."""
        if file in self._modules:
            return self._modules[file]
        name = re.sub(r"\W|^(?=\d)", "_", file.stem)
        while name in ("train", *sys.stdlib_module_names, *self._modules.values()):
            name = f"my_{name}"
        self._modules[file] = name
        for each in with_neighbours(file):
            place = f"{name}.py" if each == file else each.relative_to(file.parent).as_posix()
            with tokenize.open(each) as opened:
                source = opened.read()
            self._users_libraries |= self._add(place, source)
            self.users_copies.append(place)
            self.left_behind |= {each.parent / n for n in _files_named(source, each.parent)}
        return name

    def _add(self, place: str, source: str) -> set[str]:
        """Add a Python file and our modules that it imports, and return all that it imports."""
        self.files[place] = re.sub(rf"\b{_OURS}\b", self._package, source).encode()
        imported = set(_imported(ast.parse(source)))
        for name in imported:
            if name.partition(".")[0] == _OURS:
                self._take_module(name)
        return {name.partition(".")[0] for name in imported}

    def _take_module(self, dotted: str) -> None:
        """Copy the whole folder, or the one top-level file, in which this name of ours lies."""
        parts = dotted.split(".")
        tops = ["__init__", *parts[1:2]]
        if parts[1:] in (["rewards", "audit"], ["rewards", "AuditReport"]):
            tops.append("audit")  # from which `rewards` fetches them on first use
        for top in tops:
            if top in self._taken:
                continue
            self._taken.add(top)
            for file in [*_PACKAGE.glob(f"{top}.py"), *_PACKAGE.glob(f"{top}/**/*")]:
                place = f"{self._package}/{file.relative_to(_PACKAGE).as_posix()}"
                if file.suffix == ".py":
                    libraries = self._add(place, file.read_text(encoding="utf-8"))
                    self._libraries |= libraries
                elif file.suffix in (".toml", ".txt", ".yaml"):
                    self.files[place] = file.read_bytes()
