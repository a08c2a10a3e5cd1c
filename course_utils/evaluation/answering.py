"""Having a loaded model answer rows."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from course_utils.data import Row
from course_utils.display.progress import progress
from course_utils.errors import CourseError
from course_utils.evaluation.candidate import Asking
from course_utils.evaluation.marking import Checker, Script, as_check, checked
from course_utils.evaluation.scores import Scores
from course_utils.models.fast.proof import own_random_numbers
from course_utils.models.fast.sampler import Drawing
from course_utils.models.loading import end_token_ids
from course_utils.models.sampling import Sampler
from course_utils.models.tool_template import allow_tools_in
from course_utils.models.turns import ToolChat, play
from course_utils.rewards.completions import Reply, tags_in_use
from course_utils.tasks.checks import gives_answer
from course_utils.tasks.episodes import Episode
from course_utils.tasks.task import Task


@contextmanager
def _seeded(seed: int | None, batch: int, device: torch.device) -> Iterator[None]:
    """Each batch has its own seed, so that continuing draws what an unbroken run would have."""
    with own_random_numbers(device, enabled=seed is not None):
        if seed is not None:
            torch.manual_seed((seed * 1_000_003 + batch) % 2**32)
        yield


def _require_room(model: Any, prompts: Sequence[Sequence[int]], max_new_tokens: int) -> None:
    """A model with a table of positions fails obscurely beyond its end."""
    positions, longest = getattr(model.config, "n_positions", None), max(map(len, prompts))
    if positions and longest + max_new_tokens > positions:
        raise CourseError(
            f"A prompt of {longest} tokens and {max_new_tokens} new ones exceed the model's "
            f"{positions} positions. Lower --max-new-tokens, or remove the longest rows."
        )


def reply_batches(
    model: Any, tokenizer: Any, rows: Sequence[Row], asking: Asking, done: Collection[int] = ()
) -> Generator[dict[int, Reply], None, None]:
    """Each batch's replies, by row number. A batch whose rows are all `done` is left out."""
    model.eval()
    limits = (end_token_ids(model, tokenizer), asking.max_new_tokens)
    sampler = Sampler(
        model, tokenizer, *limits, Drawing(asking.temperature), asking.template_options
    )
    toolbox = asking.toolbox
    tool_chat = ToolChat(tokenizer, toolbox, asking.template_options) if toolbox else None

    def replies_to(batch: list[int]) -> list[Reply]:
        if tool_chat is None:
            return sampler.replies([chats[row] for row in batch], asking.reply_start)
        episodes = [Episode(toolbox, rows[row]) for row in batch]
        return play(sampler, tool_chat, episodes, toolbox.limits.turns)

    chats, size = [row["prompt"] for row in rows], asking.batch_size
    allow_tools_in(tokenizer, chats)
    prompts = sampler.encode(chats)
    _require_room(model, prompts, asking.max_new_tokens)
    label = f"Answering ({len(done)} saved earlier)" if done else "Answering"
    with sampler, progress(label, len(rows)) as advance:
        for number, batch in enumerate(sampler.batches(prompts, size)):
            if any(row not in done for row in batch):
                with _seeded(asking.seed, number, model.device):
                    replies = replies_to(batch)
                yield dict(zip(batch, replies, strict=True))
            advance(len(batch))


def answer_rows(
    model: Any,
    tokenizer: Any,
    rows: Sequence[Row],
    *,
    max_new_tokens: int = 256,
    batch_size: int = 64,
    temperature: float = 0,
    checker: Checker | None = None,
    task: Task | None = None,
    reply_start: str = "",
) -> Scores:
    """The answers of a model in memory: greedy, or sampled. Repeat a row to get a group.

    A `task` brings its check, tags, tools and chat template options. The model continues from
    `reply_start`, as if it had written that.
    """
    task = task or Task(rows)
    options = task.chat_template_kwargs
    asking = Asking(
        max_new_tokens, batch_size, temperature, None, options, reply_start, task._toolbox
    )
    asking.require_valid(rows)
    batches = reply_batches(model, tokenizer, rows, asking)
    replies = {row: reply for batch in batches for row, reply in batch.items()}
    tags = tags_in_use(tokenizer, rows[0]["prompt"], options, task.tags)
    script = Script([replies[row] for row in range(len(rows))], tags, task.groups_of(rows))
    lacks_golds = task.check is gives_answer and not any("answer" in row for row in rows)
    return checked(as_check(checker, None if lacks_golds else task.check), rows, script)
