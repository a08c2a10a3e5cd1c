"""The commands that try a model out: evaluate, compare, sample and chat."""

import json
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from course_utils import evaluation
from course_utils._console import aligned, notify, printable
from course_utils.cli import options
from course_utils.errors import CourseError
from course_utils.evaluation import wording


def _print_report(result: evaluation.Evaluation) -> None:
    summary = result.to_dict()
    print(*wording.conditions(summary), "", sep="\n")
    table = wording.score_table(summary)
    print(aligned(table, "<" + ">" * (len(table[0]) - 1)))
    if findings := wording.findings(summary):
        print("", *findings, sep="\n")


def evaluate(
    context: Context,
    model: Annotated[
        str, Argument(help="A Hub id, a model, adapter or run folder, 'reference' or 'tiny'.")
    ],
    baseline: Annotated[
        list[str] | None,
        Option(help="A model to compare with; 'base' is the one MODEL started from."),
    ] = None,
    task: options.Task = None,
    dataset: options.Dataset = None,
    split: options.Split = None,
    limit: options.Limit = None,
    difficulty: options.Difficulty = None,
    levels: options.Levels = None,
    system_prompt: options.SystemPrompt = None,
    prompt_template: options.PromptTemplate = None,
    tags: options.Tags = None,
    prompt_column: options.PromptColumn = None,
    answer_column: options.AnswerColumn = None,
    subset: options.Subset = None,
    chat_template: options.ChatTemplate = None,
    encoding: options.Encoding = None,
    max_new_tokens: Annotated[int | None, Option(help="The limit for both models.")] = None,
    batch_size: Annotated[int, Option(help="Prompts answered at once.")] = 64,
    device: options.Device = "auto",
    rewards: Annotated[
        list[str] | None,
        Option(
            "--reward", help="Also compare mean reward: a name or FILE.py:FUNCTION. Repeatable."
        ),
    ] = None,
    reward_weights: options.RewardWeights = None,
    reward_model: options.RewardModel = None,
    reward_model_label: options.RewardModelLabel = None,
    samples: Annotated[
        int, Option(help="Also sample this many answers a row, for pass@k and the majority vote.")
    ] = 0,
    temperature: Annotated[float, Option(help="Of those samples.")] = 1.0,
    seed: Annotated[int, Option(help="Of those samples.")] = 0,
    shots: Annotated[
        int, Option(help="Also score the baseline with this many worked examples in its prompt.")
    ] = 0,
    forgetting: Annotated[
        bool, Option("--forgetting", help="Also compare the loss on general text.")
    ] = False,
    forgetting_text: Annotated[
        Path | None, Option(help="Likewise, on your own text, with one passage a line.")
    ] = None,
    output_dir: Annotated[
        Path | None, Option(help="Keep the summary, each row's result and the report here.")
    ] = None,
    report: Annotated[Path | None, Option(help="Write the report to this .html file.")] = None,
    trust_code: options.TrustCode = False,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Score a model greedily. Its run gives the task: the data, prompt, check and rewards.

    After an interruption, the same command continues where it stopped.
    """
    if len(set(baseline or ())) > 1:
        raise CourseError("Give one --baseline. For several models, use `grpo-course compare`.")
    with redirect_stdout(sys.stderr):
        given = {name: value for name, value in context.params.items() if value is not None}
        given |= {"forgetting": given.pop("forgetting_text", forgetting)}
        given["baseline"] = baseline[0] if baseline else None
        del given["as_json"]
        result = evaluation.evaluate(**given)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        _print_report(result)
    if path := report or (output_dir and output_dir / "report.html"):
        print(f"The report is in {path}", file=sys.stderr)


def compare(
    context: Context,
    runs: Annotated[
        list[str], Argument(metavar="RUN RUN...", help="Runs or models. Gains are over the first.")
    ],
    task: options.Task = None,
    dataset: options.Dataset = None,
    split: options.Split = None,
    limit: options.Limit = None,
    difficulty: options.Difficulty = None,
    rewards: Annotated[
        list[str] | None, Option("--reward", help="Compare by this reward. Repeatable.")
    ] = None,
    max_new_tokens: Annotated[int | None, Option(help="The limit for every model.")] = None,
    batch_size: Annotated[int, Option(help="Prompts answered at once.")] = 64,
    device: options.Device = "auto",
    report: Annotated[Path | None, Option(help="Write the report to this .html file.")] = None,
    trust_code: options.TrustCode = False,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Show how runs' settings differ, and score them all on the same rows."""
    with redirect_stdout(sys.stderr):
        given = {n: v for n, v in context.params.items() if v is not None and n != "as_json"}
        result = evaluation.compare_runs(**given)
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)
    if report:
        print(f"The report is in {report}", file=sys.stderr)


def sample(
    context: Context,
    model: Annotated[str, Argument(help="A run, an adapter or a model, as for evaluate.")],
    output: Annotated[Path, Option(help="The .jsonl file to write.")],
    samples: Annotated[int, Option(help="Replies to each question.")] = 1,
    only_right: Annotated[
        bool, Option("--only-right", help="Keep only the replies that pass the task's check.")
    ] = False,
    temperature: Annotated[float, Option(help="0 is greedy.")] = 1.0,
    seed: Annotated[int, Option(help="Of the samples.")] = 0,
    task: options.Task = None,
    dataset: options.Dataset = None,
    split: Annotated[str, Option(help="Whose questions are asked.")] = "train",
    limit: options.Limit = None,
    system_prompt: options.SystemPrompt = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest reply.")] = None,
    batch_size: Annotated[int, Option(help="Replies written at once.")] = 64,
    device: options.Device = "auto",
    chat_template: options.ChatTemplate = None,
    trust_code: options.TrustCode = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model's replies to a task as chats, for `warm-start --dataset`."""
    with redirect_stdout(sys.stderr):
        written = evaluation.sample(**context.params)
    print(written)


def _show(piece: str) -> None:
    print(printable(piece), end="", flush=True)


def _typed_lines() -> Iterator[str]:
    notify("Type a message. /new forgets the conversation, and /quit or Ctrl-D ends it.")
    with suppress(EOFError, KeyboardInterrupt):
        while (line := input("You: ")).strip() != "/quit":
            yield line


def _piped_lines() -> Iterator[str]:
    try:
        for line in sys.stdin:
            line.encode()  # Python may have passed a byte that it could not read
            yield line
    except UnicodeError:
        raise CourseError("The piped text is not UTF-8. Save it as UTF-8, and try again.") from None


def chat(
    model: Annotated[str, Argument(help="A run, an adapter or a model, as for evaluate.")],
    baseline: Annotated[
        str | None, Option(help="Another model that answers too; 'base' is MODEL's start.")
    ] = None,
    system_prompt: options.SystemPrompt = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest reply.")] = None,
    temperature: Annotated[float, Option(help="0 is greedy, as in evaluation.")] = 0,
    history: Annotated[
        bool | None,
        Option("--history/--no-history", help="Remember earlier turns. Off for piped lines."),
    ] = None,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
    chat_template: options.ChatTemplate = None,
) -> None:
    """Talk to a model, with the system prompt that it was trained with. Reads piped lines too."""
    is_typed = sys.stdin.isatty()
    how = (system_prompt, max_new_tokens, temperature, device, trust_code, chat_template)
    chats = {"Model": (first := evaluation.Chat(model, *how))}
    if baseline:
        chats["Baseline"] = first.rival(baseline)
    for line in filter(None, map(str.strip, _typed_lines() if is_typed else _piped_lines())):
        for name, each in chats.items():
            if line == "/new" or not (is_typed if history is None else history):
                each.forget()
            if line == "/new":
                continue
            _show(f"{name}: " if baseline or is_typed else "")
            try:
                reply = each.say(line, on_text=_show)
            except KeyboardInterrupt:  # at a prompt it ends the chat, and here only this reply
                if not is_typed:
                    raise
                print(" [stopped]")
            except CourseError as error:
                if not is_typed:
                    raise
                notify(str(error))
            else:
                print(" [cut off]" * reply.cut_off, flush=True)
