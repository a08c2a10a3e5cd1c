"""Starting a Python process for code that is not trusted. docs/checkers.md says what it stops."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from course_utils.errors import CourseError

_WORKER = Path(__file__).with_name("sandbox_worker.py")
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
_SCRATCH_BYTES = 16_000_000


@cache
def _can_limit_scratch() -> bool:
    """Whether bubblewrap has `--size`. It came in 0.7, and Colab's Ubuntu 22.04 has 0.6."""
    return b"--size" in subprocess.run(["bwrap", "--help"], capture_output=True).stdout


def _walls(folder: str) -> list[str]:
    """Return the bubblewrap command that shuts a process in.

    It has no network, and no files but the system's and Python's own, which cannot be written.
    """
    libraries = (
        sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")
    )
    python = [Path(sys.base_prefix, "lib"), Path(sys.prefix, "pyvenv.cfg"), *libraries, _WORKER]
    program = Path(sys.executable).resolve()
    python.append(program)
    # By its full path, since it is started with no PATH.
    walls = [
        shutil.which("bwrap") or "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--cap-drop",
        "ALL",
        "--dev",
        "/dev",
    ]
    if _can_limit_scratch():
        walls += ["--size", str(_SCRATCH_BYTES), "--tmpfs", "/tmp"]
    else:  # with no limit, a tmpfs could fill the machine's memory
        walls += ["--bind", folder, "/tmp"]
    walls += [
        part for path in map(str, [*_SYSTEM, *python]) for part in ("--ro-bind-try", path, path)
    ]
    if not any(Path(sys.executable).is_relative_to(str(path)) for path in [*_SYSTEM, program]):
        walls += ["--symlink", str(program), sys.executable]
    return [*walls, "--chdir", "/tmp", "--remount-ro", "/dev", "--remount-ro", "/"]


@cache
def why_no_sandbox() -> str:
    """Why bubblewrap cannot be used here and what to do about it, or nothing if it can."""
    if not shutil.which("bwrap"):
        return "It is not installed. On Linux, run: apt install bubblewrap."
    with tempfile.TemporaryDirectory() as folder:
        command = [*_walls(folder), sys.executable, "-I", "-c", "pass"]
        trial = subprocess.run(command, capture_output=True, env={})
    if trial.returncode == 0:
        return ""
    said = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (
        f"It is installed, but cannot start ({said or f'exit status {trial.returncode}'}). It "
        "needs user namespaces, which many containers forbid. On Ubuntu 24.04, they need an "
        "AppArmor profile for bwrap: docs/checkers.md has one."
    )


def has_sandbox() -> bool:
    return not why_no_sandbox()


def require_sandbox(without_sandbox: bool) -> None:
    if os.name != "posix":
        raise CourseError("A model's code cannot be given limits on Windows. Use WSL.")
    if not (has_sandbox() or without_sandbox):
        raise CourseError(
            f"A model's code is run only inside bubblewrap. {why_no_sandbox()} Or pass "
            "without_sandbox=True, if this machine has no files or network access that you mind "
            "losing control of."
        )


@contextmanager
def sandboxed(job: str, megabytes: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Start one job of sandbox_worker.py. It and its children are killed when the block ends."""
    command = [sys.executable, "-I", str(_WORKER), job, str(megabytes)]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [*_walls(folder), *command] if has_sandbox() else command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},  # and no keys or tokens
            start_new_session=True,
            bufsize=0,
        ) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
