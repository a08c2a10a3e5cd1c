"""Running the Python files that a user names, and deciding whether a run may name them itself.

A run's record travels with its weights, so it may have been downloaded. Code that it names is run
only if this machine has trained with that code, or if the user says so.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import extract_tb
from types import ModuleType
from typing import Any

from course_utils._files import cache_folder, digest
from course_utils.errors import CourseError, did_you_mean, first_line
from course_utils.profiles import Profile
from course_utils.rewards.rubric import users_function
from course_utils.runs.folder import read_record


def _file_of(name: str) -> Path:
    return Path(name.rpartition(":")[0]).expanduser().absolute()


_RUN_BY_US = "_users_"  # how the name starts of a module that `_run_file` made
_added_folders: list[str] = []  # to `sys.path`
_neighbours: dict[str, tuple[Path, bytes]] = {}  # modules that users' files imported, as they were


def _is_out_of_date(name: str, folder: Path) -> bool:
    """Whether a module that was imported earlier has been edited, or is another task's."""
    file, content = _neighbours[name]
    top = name.partition(".")[0]
    has_own = (folder / f"{top}.py").exists() or (folder / top).is_dir()
    if has_own and not file.is_relative_to(folder):
        return True
    return not file.exists() or file.read_bytes() != content


@contextmanager
def _importing_its_neighbours(path: Path) -> Iterator[None]:
    """Inside this context a file imports the modules beside it, as they are now."""
    folder = str(path.parent)
    if folder not in sys.path or folder in _added_folders:
        others = [each for each in _added_folders if each != folder]
        sys.path[:] = [*(e for e in sys.path if e not in (folder, *others)), folder, *others]
        _added_folders[:] = [folder, *others]
    if any(_is_out_of_date(name, path.parent) for name in _neighbours):
        for name in _neighbours:  # all of them, since they may have imported each other
            sys.modules.pop(name, None)
        _neighbours.clear()
    invalidate_caches()
    before, beside = set(sys.modules), with_neighbours(path)
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for name in sys.modules.keys() - before:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file in beside and not name.startswith("course_utils"):
                _neighbours[name] = file, file.read_bytes()


def _run_file(path: Path, kind: str) -> ModuleType:
    spec = spec_from_file_location(f"{_RUN_BY_US}{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise CourseError(f"There is no Python file {path}. Give FILE.py:{kind.upper()}.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        with _importing_its_neighbours(path):
            exec(compile(path.read_bytes(), path, "exec"), module.__dict__)  # never stale bytecode
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in extract_tb(error.__traceback__) if f.filename == str(path)]
        raise CourseError(
            f"{path} failed{f' on line {lines[-1]}' if lines else ''} with "
            f"{type(error).__name__}: {first_line(error).rstrip('.')}. Mend it, and try again."
        ) from error
    return module


def load_objects(
    names: Iterable[str], kind: str, is_of_kind: Callable[[Any], bool] = callable
) -> dict[str, Any]:
    """What each FILE.py:NAME refers to. A file that is named twice is run once."""
    modules: dict[Path, ModuleType] = {}
    objects = {}
    for name in names:
        path, wanted = _file_of(name), name.rpartition(":")[2]
        modules[path] = modules.get(path) or _run_file(path, kind)
        found = {key: value for key, value in vars(modules[path]).items() if is_of_kind(value)}
        if wanted not in found:
            hint = did_you_mean(wanted, found) or " Check the name after the colon."
            raise CourseError(f"{path} has no {kind} '{wanted}'.{hint}")
        objects[name] = found[wanted]
    return objects


def _module_holding(thing: object) -> tuple[ModuleType, str] | None:
    """Find the first module with a global name for this object, as pickle does, and that name.

    A module is listed when its import ends, so one that defines an object comes before any that
    imports it. The running script is the exception, and is looked at last.
    """
    modules = sorted(sys.modules.items(), key=lambda pair: pair[0] == "__main__")
    for _, module in modules:
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is thing and vars(module).get("__file__"):
                return module, name
    return None


def file_defining(thing: object) -> str | None:
    """Return the Python file in which an object is a global, if there is one."""
    found = _module_holding(thing)
    return found[0].__file__ if found else None


def name_in_its_file(thing: object) -> str | None:
    """Return FILE.py:NAME for an imported object, if running that file would only define it."""
    if (found := _module_holding(thing)) is None:
        return None
    module, name = found
    is_alone = not module.__package__ and str(module.__file__).endswith(".py")
    is_a_script = module.__name__ == "__main__" or module.__name__.startswith(_RUN_BY_US)
    is_still_running = getattr(module.__spec__, "_initializing", False)
    if not is_alone or is_a_script or is_still_running:
        return None
    return f"{module.__file__}:{name}"


def with_neighbours(path: Path) -> list[Path]:
    """A file, and those beside it that it imports, directly or through one another."""
    files = [path]
    for file in files:
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                imported = (
                    [each.name for each in node.names] if isinstance(node, ast.Import) else []
                )
                imported += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
                for top in filter(None, (name.partition(".")[0] for name in imported)):
                    found = [*path.parent.glob(f"{top}.py"), *path.parent.glob(f"{top}/**/*.py")]
                    files += sorted(set(found) - set(files))
    return files


def _code_digest(path: Path) -> str:
    return digest([file.read_bytes().replace(b"\r\n", b"\n") for file in with_neighbours(path)])


def code_files(profile: Profile, *, rewards: bool = True) -> list[Path]:
    names = [profile.task or "", *(profile.rewards if rewards else ())]
    return list(dict.fromkeys(_file_of(name) for name in names if ".py:" in name))


def code_digests(profile: Profile, functions: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Of each file that the profile names or, if there is none, of each function's source."""
    digests = {path.name: _code_digest(path) for path in code_files(profile) if path.is_file()}
    for name, function in {} if digests else (functions or {}).items():
        inner = users_function(function)
        with suppress(OSError, TypeError):  # not every function has source
            if not str(getattr(inner, "__module__", "")).startswith("course_utils."):
                digests[name] = digest(inspect.getsource(inner))
    return digests


def changed_code(record: Mapping[str, Any], digests: Mapping[str, str]) -> list[str]:
    return [name for name, now in digests.items() if record["code"].get(name, now) != now]


def _marks(path: Path, recorded: str) -> list[Path]:
    """Code is known by its content wherever it moves, and by its place when it is edited there."""
    names = (_code_digest(path), digest([str(path), recorded]))
    return [cache_folder() / "trusted" / name for name in names]


def trust(path: Path, recorded: str | None = None) -> None:
    with suppress(OSError):  # without a cache that can be written, the user is asked next time
        for mark in _marks(path, recorded or _code_digest(path)):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def require_trusted(record_path: Path, files: Iterable[Path], *, trust_code: bool = False) -> None:
    """Refuse files that only this record vouches for."""
    record = read_record(record_path)
    for path in files:
        if not path.is_file():
            raise CourseError(
                f"The run was trained with the code in {path}, which is not there now. Put it "
                "back, or say where it is with --task or --reward."
            )
        recorded = record["code"].get(path.name)
        if any(mark.exists() for mark in _marks(path, str(recorded))):
            trust(path, recorded)
        elif not trust_code:
            raise CourseError(
                f"The run names the code in {path}, which has not been trained with on this "
                "machine. If you trust it, add --trust-code (in Python, trust_code=True)."
            )
