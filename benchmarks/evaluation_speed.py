"""Times Granite's greedy replies: ours, batched `generate()`, and llama.cpp's server in f16.

    python benchmarks/evaluation_speed.py [CASE ...] [--ways WAY ...] [--runs N] [--batch-size N]

Each way has a process of its own, and loading the model is not timed. `generate()` gets its
prompts sorted by length, so that it pads as little as it can.
"""

import argparse
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from step_speed import in_its_own_process

from course_utils.evaluation import answer_rows
from course_utils.export import gguf
from course_utils.models import load_policy, quiet_libraries
from course_utils.profiles import detect_hardware, load_profile
from course_utils.tasks import load_task

CASES = {"wikisql": (256, 128), "gsm8k": (64, 512)}  # questions, and the most tokens in a reply
PROFILE = load_profile("wikisql", device="cpu")
Timed = tuple[float, list[str]]  # seconds, and the replies


def ours(rows: list[Any], tokens: int, batch_size: int) -> Timed:
    model, tokenizer = load_policy(PROFILE)
    started = time.perf_counter()
    scores = answer_rows(model, tokenizer, rows, max_new_tokens=tokens, batch_size=batch_size)
    return time.perf_counter() - started, [answer.text for answer in scores.answers]


def generate(rows: list[Any], tokens: int, batch_size: int) -> Timed:
    model, tokenizer = load_policy(PROFILE)
    started, replies = time.perf_counter(), {}
    chats = [row["prompt"] for row in rows]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    order = sorted(range(len(rows)), key=lambda row: len(prompts[row]))
    for start in range(0, len(rows), batch_size):
        batch = order[start : start + batch_size]
        inputs = tokenizer.pad({"input_ids": [prompts[row] for row in batch]}, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        texts = tokenizer.decode(ids[:, inputs["input_ids"].size(1) :], skip_special_tokens=True)
        replies.update(zip(batch, texts, strict=True))
    return time.perf_counter() - started, [replies[row].strip() for row in range(len(rows))]


@contextmanager
def llama_server(at_once: int, room: int) -> Iterator[Any]:
    from openai import OpenAI

    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        file = gguf(PROFILE.model_name, Path(folder, "model.gguf"))
        options = {"model": file, "port": port, "threads": detect_hardware().cores}
        options |= {"parallel": at_once, "ctx-size": at_once * room, "threads-http": at_once + 2}
        command = ["llama-server", *(f for n, v in options.items() for f in (f"--{n}", str(v)))]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="-", max_retries=9)
                client.completions.create(model="granite", prompt="Ready?", max_tokens=1)
                yield client.with_options(timeout=3600)
            finally:
                server.terminate()


def llama_cpp(rows: list[Any], tokens: int, batch_size: int) -> Timed:
    with llama_server(batch_size, tokens + 512) as client, ThreadPoolExecutor(batch_size) as pool:

        def reply(row: Any) -> str:
            how = {"model": "granite", "max_tokens": tokens, "temperature": 0}
            response = client.chat.completions.create(messages=row["prompt"], **how)
            return response.choices[0].message.content.strip()

        started = time.perf_counter()
        replies = list(pool.map(reply, rows))
        return time.perf_counter() - started, replies


WAYS = {"ours": ours, "generate": generate, "llama.cpp": llama_cpp}


def measure(way: str, case: str, batch_size: int) -> tuple[float, list[str], float]:
    quiet_libraries()
    questions, tokens = CASES[case]
    seconds, replies = WAYS[way](load_task(case).sample("test", questions), tokens, batch_size)
    whose = resource.RUSAGE_CHILDREN if way == "llama.cpp" else resource.RUSAGE_SELF
    peak = resource.getrusage(whose).ru_maxrss / 1e9 * (1 if sys.platform == "darwin" else 1024)
    return seconds, replies, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=32, help="the same for every way")
    options = parser.parse_args()
    print(detect_hardware())
    for case in options.cases or CASES:
        times: dict[str, list[float]] = {way: [] for way in options.ways}
        first: list[str] = []
        for way in options.ways * options.runs:
            seconds, replies, peak = in_its_own_process(measure, way, case, options.batch_size)
            times[way].append(seconds)
            first = first or replies
            same = sum(a == b for a, b in zip(first, replies, strict=True))
            print(
                f"  {way}: {seconds:.1f} s, {peak:.2f} GB, {same} replies as in the first",
                flush=True,
            )
        print(f"{case}, medians:", ", ".join(f"{w} {median(t):.1f} s" for w, t in times.items()))


if __name__ == "__main__":
    main()
