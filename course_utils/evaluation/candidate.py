"""A model under test. Its replies are saved as they come, so that an evaluation can continue."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from course_utils._files import append_json_lines, cache_folder, digest
from course_utils.errors import CourseError
from course_utils.evaluation.marking import Script
from course_utils.models.libraries import quiet_libraries
from course_utils.models.sources import ModelSource, model_fingerprint
from course_utils.profiles.hardware import resolve_device
from course_utils.reading.records import Row
from course_utils.rewards.completions import Reply, tags_in_use
from course_utils.tasks.episodes import Toolbox
from course_utils.tasks.task import Task

logger = logging.getLogger(__name__)

_JOURNAL_VERSION = 2  # part of each file's name, so another format's files are never read


@dataclass(frozen=True)
class Asking:
    """How a model is asked. A temperature of 0 is greedy."""

    max_new_tokens: int
    batch_size: int
    temperature: float = 0
    seed: int | None = None
    template_options: Mapping[str, Any] = field(default_factory=dict)
    reply_start: str = ""
    toolbox: Toolbox = field(default_factory=Toolbox)

    def require_valid(self, rows: Sequence[Row]) -> None:
        if not rows or min(self.max_new_tokens, self.batch_size) < 1 or self.temperature < 0:
            raise CourseError(
                "Scoring needs some rows, a batch size and a token limit of 1 or more, and a "
                "temperature of 0 or more."
            )
        if self.reply_start and self.toolbox:
            raise CourseError("reply_start cannot be used with a task that has tools.")


def unfinished_folder() -> Path:
    return cache_folder() / "unfinished-evaluations"


class _Journal:
    """The replies to one request. Its file is named after everything that they depend on."""

    def __init__(self, folder: Path, request: Any) -> None:
        self.path = folder / f"v{_JOURNAL_VERSION}-{digest(request)}.jsonl"
        self._can_write = True

    def read(self) -> dict[int, Reply]:
        replies = {}
        with suppress(OSError):
            content = self.path.read_bytes()
            for line in content.splitlines():
                with suppress(ValueError, KeyError, TypeError):  # a line that a crash cut short
                    record = json.loads(line)
                    row = record.pop("row")
                    replies[row] = Reply(**record)
            if content and not content.endswith(b"\n"):
                with self.path.open("ab") as file:
                    file.write(b"\n")
        return replies

    def add(self, replies: Mapping[int, Reply]) -> None:
        if not self._can_write:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            append_json_lines(self.path, ({"row": n, **asdict(r)} for n, r in replies.items()))
        except OSError as error:
            self._can_write = False
            logger.warning("Answers cannot be saved (%s), so an interruption loses them.", error)


class Candidate:
    """Its weights are loaded only if it has something left to answer."""

    def __init__(self, source: ModelSource, device: str, folder: Path | None = None) -> None:
        self.fingerprint = model_fingerprint(source)
        self._source, self._device = source, resolve_device(device)
        self._folder = folder or unfinished_folder()
        self._journals: list[_Journal] = []
        self._loaded: tuple[Any, Any] | None = None

    def loaded(self) -> tuple[Any, Any]:
        """The model and its tokenizer."""
        if self._loaded is None:
            from course_utils.models.loading import load_for_inference, precision_to_run

            precision = precision_to_run(self._source, self._device)
            self._loaded = load_for_inference(self._source, precision, self._device)
        return self._loaded

    def unload(self) -> None:
        self._loaded = None

    def script(self, rows: Sequence[Row], asking: Asking, task: Task) -> Script:
        """The model's replies to the rows: those that were saved, and the rest made now."""
        quiet_libraries()
        from course_utils.evaluation.answering import reply_batches
        from course_utils.models.loading import load_tokenizer

        how = vars(asking) | ({} if asking.temperature else {"batch_size": None})
        # Tools can change or keep state, so an episode is played again and not read back.
        is_kept = not how.pop("toolbox")
        prompts = [row["prompt"] for row in rows]
        journal = _Journal(self._folder, [self.fingerprint, self._device, how, prompts])
        self._journals.append(journal)
        if len(replies := journal.read() if is_kept else {}) < len(rows):
            with closing(reply_batches(*self.loaded(), rows, asking, set(replies))) as batches:
                for batch in batches:
                    if is_kept:
                        journal.add(batch)
                    replies |= batch
        tokenizer = self._loaded[1] if self._loaded else load_tokenizer(self._source)
        tags = tags_in_use(tokenizer, prompts[0], asking.template_options, task.tags)
        return Script([replies[row] for row in range(len(rows))], tags, task.groups_of(rows))

    def discard_saved_replies(self) -> None:
        for journal in self._journals:
            with suppress(OSError):
                journal.path.unlink()
