"""Public files come from GRPO_COURSE_DATA, or are downloaded once and checked."""

import hashlib
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from course_utils import CourseError
from course_utils.reading.downloads import Download, public_file

CHECKSUM = f"sha256:{hashlib.sha256(b'rows').hexdigest()}"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("GRPO_COURSE_CACHE", "cache")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("GRPO_COURSE_DATA", raising=False)
    Path("rows.json").write_text("rows")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_file_is_downloaded_once_and_your_own_copy_comes_first(server, monkeypatch):
    download = Download(f"{server}/rows.json", CHECKSUM)
    assert public_file("set/rows.json", download).read_text() == "rows"
    Path("rows.json").unlink()
    assert public_file("set/rows.json", download).read_text() == "rows"
    Path("mine/set").mkdir(parents=True)
    Path("mine/set/rows.json").write_text("my rows")
    monkeypatch.setenv("GRPO_COURSE_DATA", "mine")
    assert public_file("set/rows.json", download).read_text() == "my rows"


def test_an_archive_is_checked_by_the_name_that_git_gives_it(server):
    with tarfile.open("data.tar.bz2", "w:bz2") as archive:
        archive.add("rows.json", "data/train.json")
    blob = subprocess.check_output(["git", "hash-object", "data.tar.bz2"], text=True).strip()
    download = Download(f"{server}/data.tar.bz2", f"blob:{blob}")
    assert public_file("set/train.json", download, "data/train.json").read_text() == "rows"


@pytest.mark.parametrize(
    ("name", "checksum"),
    [("gone.json", CHECKSUM), ("rows.json", "sha256:" + "0" * 64), ("rows.json", "blob:0")],
)
def test_a_failed_download_keeps_nothing_and_says_which_file_to_put_where(server, name, checksum):
    with pytest.raises(CourseError, match=f"{server}/{name}.*set/{name}.*GRPO_COURSE_DATA"):
        public_file(f"set/{name}", Download(f"{server}/{name}", checksum))
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]
