"""Count the test questions on which a GGUF file in llama.cpp replies just as Transformers does.

python benchmarks/gguf_agreement.py MODEL FILE.gguf [--questions 100] [--max-new-tokens N]

MODEL is the run or the merged model that the file was made from, and gives the questions. For a
model with no run, those of --profile are used. `llama-server` must be on the PATH.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import torch

from course_utils.data import Row, profile_rows
from course_utils.evaluation import score_model
from course_utils.models.sources import find_model
from course_utils.profiles import load_profile

_PROMPT_TOKENS = 512  # on average, since the questions share one context


def ask(address: str, body: dict[str, Any] | None = None) -> Any:
    data = json.dumps(body).encode() if body else None
    request = Request(address, data, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as reply:
        return json.load(reply)


@contextmanager
def llama_server(file: Path, at_once: int, context: int) -> Iterator[str]:
    """Serve the file on a free port, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = (
        f"--port {port} --threads {torch.get_num_threads()} --threads-http {at_once + 2} "
        f"--parallel {at_once} --ctx-size {context} --kv-unified --cache-ram 0 --timeout 86400 "
        "--reasoning-format none"  # so that any thinking stays in the reply, as in Transformers
    )
    command = ["llama-server", "--model", str(file), *options.split()]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                try:
                    ask(f"http://127.0.0.1:{port}/health")
                    break
                except OSError:
                    time.sleep(0.2)
            else:
                log.seek(0)
                sys.exit(f"llama-server stopped:\n{log.read()[-2000:]}")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def llama_cpp_replies(file: Path, rows: list[Row], limit: int, at_once: int) -> list[str]:
    with llama_server(file, at_once, at_once * (_PROMPT_TOKENS + limit)) as address:

        def reply(row: Row) -> str:
            body = {"messages": row["prompt"], "max_tokens": limit, "temperature": 0}
            choice = ask(f"{address}/v1/chat/completions", body)["choices"][0]
            return choice["message"]["content"].strip()

        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(reply, rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--max-new-tokens", type=int, help="by default, the limit in training")
    parser.add_argument("--profile", default="cpu")
    parser.add_argument("--at-once", type=int, default=25, help="questions in llama.cpp's batch")
    args = parser.parse_args()
    if not shutil.which("llama-server"):
        sys.exit("Put llama-server on the PATH. conda-forge's llama.cpp has it.")

    profile = find_model(args.model).profile or load_profile(args.profile)
    rows = profile_rows(profile, "test", limit=args.questions)
    limit = args.max_new_tokens or profile.max_new_tokens
    theirs = llama_cpp_replies(args.file, rows, limit, min(args.at_once, len(rows)))
    scores = score_model(
        args.model, rows, max_new_tokens=limit, device="cpu", checker=lambda *_: False
    )
    equal = 0
    for number, (answer, text) in enumerate(zip(scores.answers, theirs, strict=True), start=1):
        if answer.text == text:
            equal += 1
        else:
            print(f"Question {number}\n  Transformers: {answer.text!r}\n  llama.cpp:    {text!r}")
    print(f"{equal} of {len(rows)} replies are equal, with up to {limit} tokens each.")


if __name__ == "__main__":
    main()
