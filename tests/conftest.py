import gc
import os
import shutil
from pathlib import Path

import pytest

from course_utils import CourseError, _console
from course_utils.cli import main
from course_utils.models import quiet_libraries
from course_utils.models.sources import find_model
from course_utils.reading.sources import public_records
from course_utils.tasks import load_task
from course_utils.training import train


def pytest_configure():
    quiet_libraries()


def pytest_collection_finish():
    gc.freeze()  # each trainer collects garbage, which would walk every library's objects again


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """No test writes in the checkout, or sees the developer's choice of profile."""
    if data := os.environ.get("GRPO_COURSE_DATA"):
        monkeypatch.setenv("GRPO_COURSE_DATA", os.path.realpath(data))
    monkeypatch.chdir(tmp_path)
    for name in ("GRPO_COURSE_RUNS", "GRPO_COURSE_PROFILE", "GRPO_COURSE_STRICT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def tiny():
    return find_model("tiny").weights


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    return train("tiny", output_dir=tmp_path_factory.mktemp("run"), save_steps=30)


@pytest.fixture
def gsm8k():
    try:
        return [
            record
            for split in ("train", "test")
            for record in public_records("gsm8k", split, "openai/gsm8k", "main")
        ]
    except CourseError as error:
        pytest.skip(str(error))


@pytest.fixture
def public_rows():
    """Loads a split of a built-in task on real data, or skips if that cannot be had."""

    def load(name, split):
        try:
            return load_task(name).load(split)
        except CourseError as error:
            if "Cannot download" not in str(error):
                raise
            pytest.skip(str(error))

    return load


@pytest.fixture
def prompts_read(monkeypatch):
    """The text of every prompt that the sampler is given from now on."""
    from course_utils.models.sampler import Sampler

    prompts, complete = [], Sampler.complete

    def note(sampler, prompt_ids, *others, **options):
        prompts.extend(sampler.tokenizer.batch_decode(prompt_ids))
        return complete(sampler, prompt_ids, *others, **options)

    monkeypatch.setattr(Sampler, "complete", note)
    return prompts


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns (status, stdout, stderr)."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return (stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    with playwright.sync_playwright() as driver:
        if not Path(program := next(found, driver.chromium.executable_path)).exists():
            pytest.skip("needs Chromium or Chrome; `playwright install chromium` gets one")
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def warned(monkeypatch):
    """The warnings that are given from now on, as `messages` and as one `text`."""

    class Warnings:
        messages = []  # noqa: RUF012 - the class is made anew for each test
        text = property(lambda self: "\n".join(self.messages))
        clear = messages.clear

    def note(message, notify=_console.notify):
        Warnings.messages.append(message.removeprefix("Warning: "))
        notify(message)

    _console.warn_once.cache_clear()
    monkeypatch.setattr(_console, "notify", note)
    return Warnings()
