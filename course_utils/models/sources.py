"""What a model's name refers to, worked out and checked before any weights are loaded."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from course_utils._files import cache_folder, digest, read_json_lines
from course_utils.errors import CourseError, first_line
from course_utils.fast.limits import PICTURE_ARCHITECTURE
from course_utils.models.chat_templates import template_text
from course_utils.profiles import Profile
from course_utils.reading.pictures import has_pictures
from course_utils.reading.sources import training_rows
from course_utils.runs.folder import (
    EARLIER_MODEL,
    FINAL_MODEL,
    METRICS,
    RECORD,
    SHIPPED,
    TRAINED_WITH,
    read_questions,
    read_record,
    read_settings,
    run_folder_of,
)
from course_utils.tasks.recipe import Recipe

_WEIGHT_FILES = ("*.safetensors", "*model*.bin")
_MODEL_FILES = (*_WEIGHT_FILES, "*config.json", "tokenizer*", "*.jinja")
_PIECES, _PIECE_SIZE = 1024, 2**16

REFERENCE_ADAPTER = SHIPPED["reference"]
# A changed recipe or changed wordings need a new name: stored adapters point at the old one.
_TINY_FOLDER = "tiny-v1"


@lru_cache(maxsize=256)
def _file_digest(path: Path, size: int, _changed: tuple[int, int]) -> str:
    """Digest a whole file up to 64 MB, and beyond that 64 MB spread evenly through it."""
    hashed = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, max(_PIECE_SIZE, size // _PIECES)):
            file.seek(start)
            hashed.update(file.read(_PIECE_SIZE))
    return hashed.hexdigest()


def folder_digests(folder: Path, patterns: tuple[str, ...] = _MODEL_FILES) -> dict[str, str]:
    """The digest of each file of the model in a folder, by the file's name."""
    files = {path.absolute() for pattern in patterns for path in folder.glob(pattern)}
    digests = {}
    for path in filter(Path.is_file, files):
        facts = path.stat()
        digests[path.name] = _file_digest(
            path, facts.st_size, (facts.st_mtime_ns, facts.st_ctime_ns)
        )
    return digests


def weights_digest(folder: str | Path) -> str:
    """One digest of the weights in a folder, whatever becomes of its tokenizer or its card."""
    return digest(folder_digests(Path(folder), _WEIGHT_FILES))


class NotFromHub(CourseError):
    """The Hub cannot be reached, or will not give this model."""


@dataclass(frozen=True)
class ModelSource:
    weights: str  # a Hub id or a folder: the whole model, or the adapter's base
    adapter: Path | None = None
    trained_with: Path | None = None  # the record of the run that made it
    chat_template: str | None = None  # Jinja source, to use in place of the one in its files

    def with_template(self, name: str | None) -> "ModelSource":
        """The model, to be asked through a named chat template or a file's, if one is given."""
        return replace(self, chat_template=template_text(name)) if name else self

    def asked_like(self, trained: "ModelSource | None") -> "ModelSource":
        """The model, with the chat template that a run chose for it, if it is that run's base."""
        profile = trained.profile if trained else None
        if not (trained and profile and profile.chat_template) or self.chat_template:
            return self
        if self.adapter or self.weights != find_model(profile.model_name).weights:
            return self
        saved = Path(trained.adapter or trained.weights) / "chat_template.jinja"
        return self.with_template(str(saved) if saved.is_file() else profile.chat_template)

    @property
    def config_file(self) -> Path:
        if Path(self.weights).is_dir():
            return Path(self.weights, "config.json")
        from huggingface_hub import try_to_load_from_cache

        return Path(str(try_to_load_from_cache(self.weights, "config.json")))  # by `find_model`

    @property
    def sees_pictures(self) -> bool:
        """Whether it is a vision-language model of the kind that the course can show pictures."""
        with suppress(OSError, ValueError, KeyError, TypeError):  # loading says what is damaged
            return json.loads(self.config_file.read_bytes())["model_type"] == PICTURE_ARCHITECTURE
        return False

    def require_able_to_read(self, rows: Any) -> None:
        if has_pictures(rows) and not self.sees_pictures:
            raise CourseError(
                f"The rows have pictures, which the course cannot show to {self.weights}. Use a "
                "model of SmolVLM's kind, such as HuggingFaceTB/SmolVLM-256M-Instruct."
            )

    def require_text_model(self, what: str) -> None:
        if self.sees_pictures:
            raise CourseError(
                f"{what} cannot take pictures, and {self.weights} is a vision-language model. "
                "docs/data.md says what can."
            )

    @property
    def profile(self) -> Profile | None:
        return read_settings(self.trained_with) if self.trained_with else None

    @property
    def prompting(self) -> Recipe:
        """How its run prompted it. Finding that out runs none of the run's code."""
        return Recipe.of_prompt_only(self.trained_with)

    def trained_questions(self, trust_code: bool = False) -> set[str]:
        """Return the digest of each question that it was trained on, in any stage.

        A run that has no list of them, such as a downloaded one, has its data read again.
        """
        if self.trained_with is None:
            return set()
        if (listed := read_questions(self.trained_with)) is not None:
            return listed
        recipe = Recipe.of_run(self.trained_with, trust_code=trust_code)
        rows = training_rows(recipe.task.load(recipe.profile.split))
        return recipe.task.question_digests(rows)

    @property
    def step(self) -> int | None:
        """The step of its run, if that may have gone on after these weights were saved."""
        name = Path(self.adapter or self.weights).name
        if named := re.fullmatch(r"(?:checkpoint|final_model-at)-(\d+)(?:-\d+)?", name):
            return int(named[1])
        return read_record(self.trained_with).get("step") if self.trained_with else None

    def digests(self) -> dict[str, str]:
        """Digest its local `weights` and its `adapter`, which another run may change or replace."""
        folders = {"weights": Path(self.weights), "adapter": self.adapter}
        return {
            part: weights_digest(folder)
            for part, folder in folders.items()
            if folder and folder.is_dir() and folder.name != _TINY_FOLDER  # each machine's differs
        }

    def lineage(self) -> list[dict[str, Any]]:
        """Each stage of training that made it, the earliest first."""
        if self.trained_with is None:
            return []
        record, log = read_record(self.trained_with), self.training_log()
        stage = {
            "method": record["method"],
            "data": Path(record["settings"]["dataset"]).name,
            "steps": log[-1]["step"] if log and self.step is None else self.step,
        }
        return [*record["lineage"], stage]

    def training_log(self) -> list[dict[str, Any]]:
        """The metrics of the steps that made it, if they are still beside it."""
        if self.trained_with is None:
            return []
        last = self.step
        with suppress(ValueError):  # a damaged log costs only the curves
            log = read_json_lines(run_folder_of(self.trained_with.parent) / METRICS)
            return [entry for entry in log if last is None or entry["step"] <= last]
        return []


def _built_once(name: str, build: Callable[[Any, Path], None]) -> str:
    """Return a folder in the cache. If it is missing, `build` gets the module `tiny` to fill it."""
    from filelock import FileLock

    if not (folder := cache_folder() / name).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):  # several processes may start at once
            if not folder.exists():
                from course_utils.models import tiny

                build(tiny, folder)
    return str(folder)


def _tiny_model() -> str:
    return _built_once(_TINY_FOLDER, lambda tiny, folder: tiny.build_tiny_model(folder))


def tiny_vision_model() -> str:
    """Return the folder of a toy vision-language model, which needs no network and cannot see."""
    return _built_once(
        "tiny-vision-v1", lambda tiny, folder: tiny.build_tiny_vision_model(_tiny_model(), folder)
    )


def _require_on_hub(name: str) -> None:
    from huggingface_hub import errors, hf_hub_download, logging

    logging.set_verbosity_error()  # it would report every retry
    try:
        hf_hub_download(name, "config.json")
    except errors.GatedRepoError:
        raise NotFromHub(
            f"{name} is gated. Ask for access at https://huggingface.co/{name}, "
            "then run `hf auth login`."
        ) from None
    except (
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
    ):
        raise NotFromHub(
            f"'{name}' is neither a folder nor a whole model on the Hub. Check the spelling, "
            "and run `hf auth login` if it is private."
        ) from None
    except Exception as error:  # the HTTP client's errors share no base with the Hub's
        raise NotFromHub(
            f"Cannot reach {name} on the Hub ({first_line(error.__cause__ or error)}). Check the "
            "name and your connection, and run `hf auth login` if it is gated. "
            "--profile tiny needs no network."
        ) from error


def _base_of(adapter: Path, record: Path | None) -> str:
    try:
        config = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
        name = config["base_model_name_or_path"]
        base = Path(name)
    except (ValueError, KeyError, TypeError):
        raise CourseError(
            f"{adapter / 'adapter_config.json'} names no base model. "
            "Set base_model_name_or_path in it."
        ) from None
    if record and base.is_absolute() and not base.exists() and base.name != _TINY_FOLDER:
        moved = Path(read_settings(record).model_name)  # as when the whole project has moved
        name = moved if moved.name == base.name and moved.exists() else name
    weights = find_model(
        "tiny" if base.name == _TINY_FOLDER and not base.exists() else name
    ).weights
    pinned = read_record(record)["started_from"].get("weights") if record else None
    return _as_it_was(weights, pinned, adapter) if pinned else weights


def _as_it_was(weights: str, pinned: str, adapter: Path) -> str:
    """The folder that holds the weights that an adapter was trained on.

    If they were a run's result, and that run has been made longer, they have been renamed.
    """
    for folder in (Path(weights), *Path(weights).parent.glob(EARLIER_MODEL.format("*"))):
        if weights_digest(folder) == pinned:
            return str(folder)
    raise CourseError(
        f"The weights in {weights} have changed since {adapter} was trained on them, so it would "
        "answer differently. Put them back, or train it again."
    )


def _in_folder(folder: Path) -> ModelSource:
    if (folder / RECORD).exists():
        if not (folder / FINAL_MODEL).is_dir():
            raise CourseError(
                f"The run in {folder} did not finish, so it has no {FINAL_MODEL}. "
                "Give one of its checkpoint folders instead, or train again."
            )
        folder = folder / FINAL_MODEL
    records = [folder / TRAINED_WITH]
    if folder.name.startswith("checkpoint-"):
        records.append(folder.parent / RECORD)
    record = next((path for path in records if path.exists()), None)
    if (folder / "adapter_config.json").exists():
        return ModelSource(_base_of(folder, record), folder, record)
    if (folder / "config.json").exists():
        return ModelSource(str(folder), None, record)
    raise CourseError(f"{folder} holds no model, adapter or run. Give the folder that does.")


def find_model(name: str | Path) -> ModelSource:
    """Resolve `tiny`, a shipped adapter, a Hub id, or the folder of a model, adapter or run."""
    if name == "tiny":
        return ModelSource(_tiny_model())
    path = (
        SHIPPED.get(name, Path(name).expanduser()) if isinstance(name, str) else name.expanduser()
    )
    if path.exists():
        return _in_folder(path.absolute())
    if path.is_absolute() or str(name).startswith((".", "~")):  # no name on the Hub looks so
        raise CourseError(
            f"There is no model at {path}. If a run began from it, put it back, or go on from "
            "that run's own weights with --from. Otherwise, check the spelling."
        )
    _require_on_hub(str(name))
    return ModelSource(str(name))


def starting_model(profile: Profile) -> ModelSource:
    """What a run of this profile begins from, with the chat template that it will use."""
    source = find_model(profile.starting_point)
    earlier = source.profile
    if earlier and earlier.chat_template == profile.chat_template:
        return source  # its own tokenizer was saved with that template
    return source.with_template(profile.chat_template)


def model_fingerprint(source: ModelSource) -> str:
    """Digest a model by its content, so that it keeps the digest when it is copied or moved."""
    weights: Any
    if Path(source.weights).is_dir():
        weights = folder_digests(Path(source.weights))
    else:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(source.weights, "config.json")
        weights = [source.weights, Path(str(config)).parent.name]  # the commit
    parts: list[Any] = [weights, folder_digests(source.adapter) if source.adapter else None]
    if source.chat_template:
        parts.append(source.chat_template)
    return digest(parts)
