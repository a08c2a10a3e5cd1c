"""Progress for long work, in a terminal, a notebook or a log, without widgets or leftovers."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape

from rich.console import Console
from rich.progress import Progress

from course_utils._console import in_notebook


@contextmanager
def _notebook_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    from IPython.display import display

    def bar(done: int) -> dict[str, str]:
        text = f"{label}: {done} of {total}"
        html = f'<progress value="{done}" max="{total}"></progress> {escape(text)}'
        return {"text/plain": text, "text/html": html}

    handle = display(bar(0), raw=True, display_id=True)
    try:
        yield lambda done: handle.update(bar(done), raw=True)
    finally:
        handle.update({"text/plain": "", "text/html": ""}, raw=True)


@contextmanager
def _terminal_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label.replace("[", "\\["), total=total)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def _log_lines(label: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda done: print(f"{label}: {done} of {total}", file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show progress, and yield a function to call with each amount of work done.

    Nothing is written to stdout.
    """
    is_live = in_notebook() or sys.stderr.isatty()
    style = _notebook_bar if in_notebook() else _terminal_bar if is_live else _log_lines
    pause = 0.3 if is_live else 10.0
    done, shown_at = 0, time.monotonic() - pause

    with style(label, total) as show:

        def advance(amount: int) -> None:
            nonlocal done, shown_at
            done += amount
            if time.monotonic() - shown_at >= pause or done == total:
                show(done)
                shown_at = time.monotonic()

        yield advance
