"""Base models, templates of one's own, and models that think by default."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest
import trl
from transformers import AutoTokenizer

from course_utils import CourseError
from course_utils.evaluation import Chat, compare_runs, evaluate
from course_utils.export import merge, script
from course_utils.models import allow_tool_calls
from course_utils.tasks.calculator import calculator
from course_utils.training import train, warm_start

SHORT = {"max_steps": 1, "batch_size": 1}
TEMPLATES = Path(trl.__file__).parent / "chat_templates"


@pytest.fixture
def base(tiny):
    shutil.copytree(tiny, "base", ignore=shutil.ignore_patterns("*.jinja"))
    assert AutoTokenizer.from_pretrained("base").chat_template is None
    return "./base"


def test_a_base_model_is_trained_and_compared_through_the_template_that_it_was_given(
    base, cli, prompts_read
):
    status, _, err = cli("train", "--profile", "tiny", "--model-name", base)
    assert status == 1 and "--chat-template plain" in err
    warm = warm_start("tiny", model_name=base, chat_template="plain", max_steps=1)
    run = train("tiny", start_from=warm.folder, **SHORT)
    assert prompts_read[0].lstrip().startswith("Answer briefly.\n\nUser: ")
    alone = evaluate(base, chat_template="plain", difficulty="easy", limit=4, max_new_tokens=24)
    for model in (run.folder, merge(run.folder, "merged")):
        assert evaluate(model, baseline="base", limit=4).baseline.answers == alone.model.answers
    assert len(compare_runs([base, run.folder], limit=4).evaluations) == 2
    assert Chat(run.folder).rival("base").say("Hello.").token_ids


def test_the_exported_script_uses_the_template_too(base, monkeypatch):
    written = script(None, "plain", profile="tiny", model_name=base, chat_template="plain", **SHORT)
    monkeypatch.setattr("sys.argv", ["train.py"])
    monkeypatch.setenv("LOCAL_RANK", "-1")
    monkeypatch.syspath_prepend("plain")
    monkeypatch.delitem(sys.modules, "helpers", raising=False)  # another test's own file
    trainer = runpy.run_path(str(written.path))["trainer"]
    assert trainer.state.global_step == 1 and "Assistant:" in trainer.processing_class.chat_template


def test_a_template_file_is_needed_only_while_training(prompts_read):
    text = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\r\n{% endfor %}[assistant] "
    Path("mine.jinja").write_bytes(b"\xef\xbb\xbf" + text.encode())
    run = train("tiny", chat_template="mine.jinja", **SHORT)
    assert prompts_read[0].lstrip().startswith("[system] Answer briefly.\n[user] ")
    same = evaluate("tiny", chat_template="mine.jinja", limit=4).model.answers
    Path("mine.jinja").unlink()
    assert evaluate(run.folder, baseline="base", limit=4).baseline.answers == same
    assert evaluate("tiny", limit=4).model.answers != same


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "no chat template 'mine.jinja'"), ("{% for %}", "not work"), ("Hi", "question out")],
)
def test_a_bad_template_is_refused(text, cause):
    if text:
        Path("mine.jinja").write_text(text)
    with pytest.raises(CourseError, match=cause):
        train("tiny", chat_template="mine.jinja", **SHORT)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lfm2", None), ("qwen3", None), ("phi4_mini", "earlier text"), ("deepseekv3", "not list")],
)
def test_a_tool_is_described_once_or_the_template_is_refused(name, cause, tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny, bos_token="<|end|>")
    tokenizer.chat_template = (TEMPLATES / f"{name}.jinja").read_text(encoding="utf-8")
    if cause:
        with pytest.raises(CourseError, match=cause):
            allow_tool_calls(tokenizer, [calculator])
        return
    chat, how = [{"role": "user", "content": "Hello."}], {"tools": [calculator], "tokenize": False}
    prompt = allow_tool_calls(tokenizer, [calculator]).apply_chat_template(chat, **how)
    assert prompt.count(calculator.__doc__.splitlines()[0]) == 1


def test_a_model_that_thinks_by_default_is_not_given_a_short_limit_in_silence(tiny):
    shutil.copytree(tiny, "thinker")
    shutil.copy(TEMPLATES / "qwen3.jinja", "thinker/chat_template.jinja")
    with pytest.raises(CourseError, match=r"thinks.*20 tokens.*--max-new-tokens.*enable_thinking"):
        train("cpu", model_name="thinker", **SHORT)
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    for choice in ({"grpo": off}, {"max_new_tokens": 8}):
        assert train("cpu", model_name="thinker", **choice, **SHORT).final_model.exists()
