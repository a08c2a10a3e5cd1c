"""What the lessons' programs in plain TRL learn.

    python benchmarks/take_aways.py 00 21
    python benchmarks/take_aways.py --fast 03 04

Each is run as it is printed. With --fast, FastGRPOTrainer stands in for GRPOTrainer.

A hundred of a program's rows are kept out of its training. The model answers them greedily, within
the program's own token limit, before and after. It prints one line of JSON for each program.
"""

import argparse
import json
import math
import re
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import fmean
from typing import Any

import nbformat
import torch
import trl

from course_utils.data import write_bookings
from course_utils.tasks import load_task
from course_utils.training import FastGRPOTrainer

LESSONS = Path(__file__).parents[1] / "notebooks"
PROGRAM = re.compile(
    r"(?:Take it with you|A whole GRPO program)\n.*?```python\n(.*?)```", re.DOTALL
)
HELD_OUT, BATCH = 100, 20
# These programs have no checker, so we work the answer out from the question's two numbers.
ARITHMETIC = {"05": sum, "21": math.prod}


def write_inputs(lesson: str) -> None:
    if lesson == "15":
        write_bookings(Path("bookings.csv"))
    if lesson == "19":
        abstracts = (
            " ".join(row["abstract"].split()) for row in load_task("scitldr").load("train")
        )
        Path("abstracts.txt").write_text("\n".join(abstracts), encoding="utf-8")


@torch.no_grad()
def replies(trainer: Any, chats: list[Any]) -> list[list[int]]:
    tokenizer, written = trainer.processing_class, []
    limit, end = trainer.args.max_completion_length, tokenizer.eos_token_id
    for start in range(0, len(chats), BATCH):
        inputs = tokenizer.apply_chat_template(
            chats[start : start + BATCH],
            add_generation_prompt=True,
            padding=True,
            tokenizer_kwargs={"padding_side": "left"},
            return_tensors="pt",
        ).to(trainer.model.device)
        whole = trainer.model.eval().generate(**inputs, do_sample=False, max_new_tokens=limit)
        for ids in whole[:, inputs["input_ids"].size(1) :].tolist():
            written.append(ids[: ids.index(end) + 1] if end in ids else ids)
    return written


def whole_numbers(text: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", text)]


def figures(lesson: str, trainer: Any, columns: dict[str, list[Any]]) -> dict[str, Any]:
    """The mean of each of the program's rewards, with the replies' length and two of them."""
    ids = replies(trainer, columns["prompt"])
    texts = trainer.processing_class.batch_decode(ids, skip_special_tokens=True)
    completions = [[{"role": "assistant", "content": text}] for text in texts]
    found = {"tokens": fmean(map(len, ids))}
    found["ended"] = fmean(each[-1] == trainer.processing_class.eos_token_id for each in ids)
    if lesson in ARITHMETIC:
        due = [ARITHMETIC[lesson](whole_numbers(chat[-1]["content"])) for chat in columns["prompt"]]
        pairs = zip(texts, due, strict=True)
        found["right"] = fmean(whole_numbers(text)[-1:] == [gold] for text, gold in pairs)
    else:
        for reward in trainer.reward_funcs:
            scores = reward(completions=completions, completion_ids=ids, **columns)
            found[reward.__name__] = fmean(scores)
    return {name: round(value, 3) for name, value in found.items()} | {"replies": texts[:2]}


def measure(lesson: str) -> dict[str, Any]:
    (path,) = LESSONS.glob(f"{lesson}_*.ipynb")
    (program,) = PROGRAM.findall("\n".join(cell.source for cell in nbformat.read(path, 4).cells))
    set_up, start, rest = program.partition("trainer.train()")
    names: dict[str, Any] = {"__name__": "__main__"}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs(lesson)
        exec(set_up, names)
        trainer = names["trainer"]
        split = trainer.train_dataset.train_test_split(HELD_OUT, seed=0)
        trainer.train_dataset, held_out = split["train"], split["test"].to_dict()
        before = figures(lesson, trainer, held_out)
        exec(start + rest, names)
        after = figures(lesson, trainer, held_out)
    return {"lesson": lesson, "steps": trainer.state.global_step, "before": before, "after": after}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lessons", nargs="+")
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_args()
    if given.fast:
        trl.GRPOTrainer = FastGRPOTrainer
    for each in given.lessons:
        print(json.dumps(measure(each)), flush=True)
