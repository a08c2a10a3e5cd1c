"""The `grpo-course` command. Each subcommand parses, makes one Python call, and prints."""

import io
import sys
from typing import Any

import typer

from course_utils._console import printable
from course_utils.cli import evaluating, exporting, lessons, machine, tasks, training
from course_utils.cli.options import refuse_old_flags, refuse_repeated_flags
from course_utils.errors import CourseError

__all__ = ["main"]

_app = typer.Typer(
    help="Train a language model with GRPO, merge it, and find out whether it improved.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    *(lessons.run, lessons.copy, lessons.colab, machine.selfcheck),
    *(
        tasks.data,
        tasks.audit,
        training.plan,
        training.warm_start,
        training.train,
        training.diagnose,
    ),
    *(evaluating.evaluate, evaluating.compare, evaluating.sample, evaluating.chat),
    *(exporting.merge, exporting.card),
    *(exporting.gguf, exporting.script, exporting.pack, exporting.publish),
):
    _app.command()(_command)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe cannot take every character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments[:1] == ["train"]:
            refuse_old_flags(arguments)
        commands: Any = typer.main.get_command(_app)
        if arguments and arguments[0] in commands.commands:
            refuse_repeated_flags(commands.commands[arguments[0]], arguments[1:])
        _app(arguments, prog_name="grpo-course", obj=arguments)
    except CourseError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(1)
