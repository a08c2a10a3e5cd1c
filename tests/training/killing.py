"""Run by test_resuming: kills tiny runs at seeded moments, and resumes each.

It forks for every attempt, so that the libraries are imported only once.
"""

import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

import torch

from course_utils.runs.checkpoints import checkpoints_in, is_whole
from course_utils.training import builder, live_curve, run_keeper, train  # noqa: F401

torch.set_num_threads(1)  # a thread pool does not survive a fork
root, settings = Path(sys.argv[1]), json.loads(sys.argv[2])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def after_seconds(seconds):
    return lambda: threading.Timer(seconds, die).start()


def at_file_operation(number, counted):
    def note(event, arguments):
        if event.startswith(("open", "os.")) and any(
            w in str(arguments) for w in ("checkpoint-", "final_model")
        ):
            counted.append(event)
            if len(counted) == number:
                die()

    return lambda: sys.addaudithook(note)


def attempt(name, arm=lambda: None, done=lambda: None):
    if (child := os.fork()) == 0:
        arm()
        train("tiny", output_dir=root / name, resume=True, **settings)
        done()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


counted, started = [], time.monotonic()
note_count = lambda: (root / "operations").write_text(str(len(counted)))  # noqa: E731
assert attempt("unbroken", at_file_operation(None, counted), note_count) == 0
seconds, operations = time.monotonic() - started, int((root / "operations").read_text())

rng, half_written = random.Random(0), 0
for number in range(20):
    name, share = f"killed-{number}", rng.random()
    while True:
        in_a_save = at_file_operation(1 + int(share * operations), [])
        if attempt(name, in_a_save if number % 2 else after_seconds(share * seconds)) != 0:
            break
        (root / name).rename(root / f"too-late-{number}-{share}")  # it was quicker this time
        share *= 0.8
    if (root / name).exists():
        half_written += not all(map(is_whole, checkpoints_in(root / name).values()))
    assert attempt(name) == 0
print(half_written)
