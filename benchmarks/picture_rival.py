"""Lesson 22's rival: supervised fine-tuning on the same pictures, for as many steps as GRPO had.

    python benchmarks/picture_rival.py

It has the lesson's adapter, rate and prompt, and encodes each picture once, as the lesson does.
"""

import random
import time
from pathlib import Path
from typing import Any

import nbformat
import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForImageTextToText,
    AutoProcessor,
    get_linear_schedule_with_warmup,
)

from course_utils.evaluation import answer_rows
from course_utils.fast.layers import quick_layers
from course_utils.fast.pictures import picture_tokens, with_picture_in_its_prompt
from course_utils.models import quiet_libraries

LESSON = Path(__file__).parents[1] / "notebooks" / "22_pictures.ipynb"
MODEL, SIZES = "HuggingFaceTB/SmolVLM-256M-Instruct", {"train": 360, "test": 150}
PROMPT = [{"role": "user", "content": "How many red circles are there? Answer with one number."}]
STEPS, BATCH, RATE = 200, 8, 6e-4
REPLY_TOKENS = 3  # a space, a digit and the end token


def lessons_rows() -> dict[str, list[dict[str, Any]]]:
    (cell,) = (c for c in nbformat.read(LESSON, 4).cells if "def problem(" in c.source)
    names: dict[str, Any] = {"SIZES": SIZES}
    exec(cell.source, names)
    return {
        split: [{"prompt": PROMPT, "image": p["image"], "answer": p["answer"]} for p in problems]
        for split, problems in names["problems"].items()
    }


def fine_tune(model: Any, processor: Any, rows: list[dict[str, Any]]) -> None:
    pictures = picture_tokens(model)

    def demonstration(row: dict[str, Any]) -> list[int]:
        chats = [with_picture_in_its_prompt(row)["prompt"]]
        inputs = processor.apply_chat_template(
            chats, add_generation_prompt=True, tokenize=True, return_dict=True
        )
        (prompt,) = pictures.put_into(inputs["input_ids"], inputs)
        reply = processor.tokenizer.encode(f" {row['answer']}", add_special_tokens=False)
        return [*prompt, *reply, processor.tokenizer.eos_token_id]

    examples, order = torch.tensor(list(map(demonstration, rows))), list[int]()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=RATE, weight_decay=0)
    schedule = get_linear_schedule_with_warmup(optimizer, 5, STEPS)
    while len(order) < STEPS * BATCH:
        order += random.sample(range(len(rows)), len(rows))
    for places in torch.tensor(order).split(BATCH)[:STEPS]:
        ids = examples[places]
        with quick_layers(model):
            logits = pictures.text_model(ids[:, :-1], logits_to_keep=REPLY_TOKENS).logits
            torch.nn.functional.cross_entropy(logits.mT, ids[:, -REPLY_TOKENS:]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def main() -> None:
    quiet_libraries()
    random.seed(0)
    torch.manual_seed(0)
    rows = lessons_rows()
    processor = AutoProcessor.from_pretrained(
        MODEL, do_image_splitting=False, size={"longest_edge": 512}, padding_side="left"
    )
    lora = LoraConfig(r=8, lora_alpha=16, target_modules=r".*text_model.*_proj")
    published = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    model, began = get_peft_model(published, lora), time.process_time()
    fine_tune(model, processor, rows["train"])
    print(f"{STEPS} steps took {(time.process_time() - began) / 60:.1f} minutes.")
    scores = answer_rows(model, processor, rows["test"], max_new_tokens=32, batch_size=25)
    print("Accuracy {:.1%} ({:.1%} to {:.1%})".format(scores.accuracy, *scores.accuracy_interval))


if __name__ == "__main__":
    main()
