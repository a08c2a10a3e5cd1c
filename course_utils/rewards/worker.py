"""A helper process for work that cannot be interrupted, and so must be able to die."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from course_utils.errors import CourseError


class Worker:
    """A process that runs a script beside this file, and answers each request with a line.

    The script prints a line when it is ready, and ends itself when it is late. It starts when first
    needed, and again after that.
    """

    def __init__(self, script: str, if_it_cannot_start: str) -> None:
        self._script, self._complaint = Path(__file__).with_name(script), if_it_cannot_start
        self._forget()
        atexit.register(self.stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError):
                process.communicate()

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.stop()
            self._process = subprocess.Popen(
                [sys.executable, "-P", self._script],  # -P: our numbers.py is not Python's
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            if not (self._process.stdout and self._process.stdout.readline()):
                raise CourseError(self._complaint)
        return self._process

    def ask(self, *request: str | float) -> str:
        """The script's answer to a request, which it gets as JSON. It is empty if that was late."""
        with self._lock:
            reply = b""
            try:
                process = self._started()
                assert process.stdin and process.stdout
                with suppress(OSError):  # a dead pipe, which on Windows is no BrokenPipeError
                    process.stdin.write(json.dumps(request).encode() + b"\n")
                    process.stdin.flush()
                    reply = process.stdout.readline()
            finally:
                if not reply:  # after an interrupt, a late reply would answer the next question
                    self.stop()
            return reply.decode().strip()
