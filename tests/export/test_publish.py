"""The real Hub client, in a process that can reach nothing but the stand-in server."""

import os
import subprocess
import sys
import threading

import pytest

from course_utils import CourseError
from course_utils.export import pack, publish
from tests.export.stand_in_hub import TOKEN, StandInHub

ONLY_THIS_MACHINE = """
import sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"refused to look up {arguments[0]}")

sys.addaudithook(refuse)
from course_utils.cli import main
main()
"""


@pytest.fixture
def hub():
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def upload(hub, merged, tmp_path):
    def run(*flags, token=TOKEN):
        kept = {k: v for k, v in os.environ.items() if not k.upper().endswith("PROXY")}
        environment = {k: v for k, v in kept.items() if not k.startswith(("HF_", "HUGGING"))} | {
            "HF_ENDPOINT": hub.address,
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_DISABLE_XET": "1",
            "HF_TOKEN": token,
        }
        command = [sys.executable, "-c", ONLY_THIS_MACHINE, "publish", merged, "me/model", *flags]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        output = done.stdout + done.stderr
        assert "Traceback" not in output and (not token or token not in output)
        return done.returncode, output

    return run


def test_a_dry_run_lists_just_what_a_private_upload_sends(hub, upload, merged, tmp_path):
    model = {path.name: path.read_bytes() for path in pack(merged, "copy").iterdir()}
    (tmp_path / "elsewhere.txt").write_text("private")
    (merged / "link.txt").symlink_to(tmp_path / "elsewhere.txt")
    for name in (".env", "training_args.bin", "samples.jsonl", "customers.csv"):
        (merged / name).write_text("private")

    status, listing = upload("--dry-run", token="")
    assert (status, hub.requests) == (0, [])
    assert {line.split()[-1] for line in listing.splitlines() if " bytes " in line} == model.keys()

    assert upload()[0] == 0
    assert hub.private is True and hub.files == model
    saved = (path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(TOKEN.encode() in content for content in saved)


def test_a_public_repository_takes_files_only_when_asked(hub, upload):
    hub.private = False
    status, message = upload("--overwrite")
    assert status == 1 and "is public" in message and not hub.files
    assert upload("--public")[0] == 0 and hub.files


def test_existing_files_are_replaced_only_when_asked(hub, upload):
    hub.private, hub.files = True, {"LICENSE": b"mine", "adapter_config.json": b"{}"}
    status, message = upload()
    assert status == 1 and "--overwrite" in message and len(hub.files) == 2
    assert upload("--overwrite")[0] == 0
    assert hub.files["LICENSE"] == b"mine" and "adapter_config.json" not in hub.files


@pytest.mark.parametrize("token", ["", "hf_" + "stale" * 7])
def test_a_missing_or_bad_token_gets_one_line(hub, upload, token):
    status, message = upload(token=token)
    assert (status, len(message.splitlines()), hub.private) == (1, 1, None)
    assert "hf auth login" in message


def test_a_login_that_cannot_be_read_gets_one_line(hub, upload, tmp_path):
    (tmp_path / "home" / "token").mkdir(parents=True)
    status, message = upload(token="")
    assert (status, len(message.splitlines()), hub.private) == (1, 1, None)
    assert "could not be read" in message and "hf auth login" in message


def test_a_failed_upload_does_not_repeat_the_token(hub, upload):
    hub.fails_to_commit = True
    status, message = upload()
    assert status == 1 and "try again" in message


def test_a_token_in_a_file_or_for_a_name_is_refused_and_not_shown(merged):
    for repo_id in ("no-account", "a/b/c", f"me/{TOKEN}"):
        with pytest.raises(CourseError, match="YOUR-ACCOUNT") as refusal:
            publish(merged, repo_id, dry_run=True)
        assert TOKEN not in str(refusal.value)
    (merged / "README.md").write_text(f"login with {TOKEN}")
    with pytest.raises(CourseError, match=r"README.md holds a Hub token"):
        publish(merged, "me/model", dry_run=True)


def test_a_card_goes_up_without_the_path_of_a_local_base_model(tiny_run, tiny):
    card = tiny_run.final_model / "README.md"
    assert f"base_model: {tiny}" in card.read_text(encoding="utf-8")
    shared = (pack(tiny_run.folder, "copy") / "README.md").read_text(encoding="utf-8")
    assert tiny not in shared and "base_model" not in shared.split("---")[1]
