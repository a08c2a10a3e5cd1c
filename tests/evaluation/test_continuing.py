"""An interrupted evaluation continues, and never with another model's answers."""

import shutil
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.evaluation import evaluate, replies

SMALL = {"limit": 8, "batch_size": 4}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(replies, "unfinished_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture
def batches(monkeypatch):
    """Counts the batches that are really decoded, and presses Ctrl-C before number `stop_at`."""

    class Counter:
        count, stop_at = 0, None

    def counted(*arguments, real=replies.reply_batches, **options):
        for batch in real(*arguments, **options):
            if Counter.count == Counter.stop_at:
                Counter.stop_at = None
                raise KeyboardInterrupt
            Counter.count += 1
            yield batch

    monkeypatch.setattr(replies, "reply_batches", counted)
    return Counter


@pytest.mark.parametrize("folder", [None, "out"])
def test_it_continues_to_the_same_result(tiny_run, batches, cache, folder):
    options = {"baseline": "base", "samples": 2, **SMALL}
    unbroken = evaluate(tiny_run.folder, **options)
    needed, batches.count, batches.stop_at = batches.count, 0, 9
    with pytest.raises(KeyboardInterrupt):
        evaluate(tiny_run.folder, output_dir=folder, **options)
    for journal in Path().rglob("v2-*.jsonl"):
        with journal.open("a") as file:
            file.write('{"row": 7, "te')  # as a kill in the middle of a write leaves it
    assert evaluate(tiny_run.folder, output_dir=folder, **options) == unbroken
    assert batches.count == needed == 12 and not list(cache.iterdir())


def test_saved_answers_are_not_used_once_the_weights_change(tiny_run, batches):
    adapter = Path(shutil.copytree(tiny_run.final_model, "adapter"))
    batches.stop_at = 1
    with pytest.raises(KeyboardInterrupt):
        evaluate(adapter, **SMALL)
    shutil.copy(tiny_run.folder / "checkpoint-30" / "adapter_model.safetensors", adapter)
    evaluate(adapter, **SMALL)
    assert batches.count == 1 + 2


def test_a_folder_is_reused_for_the_same_request_and_refused_for_another(batches):
    first = evaluate("tiny", output_dir="out", **SMALL)
    Path("out/notes.txt").write_text("mine")
    assert evaluate("tiny", output_dir="out", **SMALL) == first and batches.count == 2
    with pytest.raises(CourseError, match="--overwrite"):
        evaluate("tiny", output_dir="out", max_new_tokens=2, **SMALL)
    assert evaluate("tiny", output_dir="out", max_new_tokens=2, overwrite=True, **SMALL) != first
    assert len(Path("out/answers.jsonl").read_text().splitlines()) == 8
    assert Path("out/notes.txt").exists()


def test_a_cache_that_cannot_be_written_does_not_stop_it(cache, warned):
    cache.write_text("a file is in the way")
    assert len(evaluate("tiny", **SMALL).model.answers) == 8
    assert warned.text.count("cannot be saved") == 1


def test_overwriting_keeps_the_old_results_until_the_new_ones_are_ready(tmp_path):
    evaluate("tiny", output_dir="out", **SMALL)
    results = [tmp_path / "out" / name for name in ("evaluation.json", "answers.jsonl")]
    before = [path.read_bytes() for path in results]
    with pytest.raises(CourseError, match="ZeroDivisionError"):
        evaluate("tiny", output_dir="out", overwrite=True, checker=lambda *_: 1 / 0, **SMALL)
    assert [path.read_bytes() for path in results] == before
