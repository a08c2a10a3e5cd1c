import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from gguf import GGUFReader, GGUFWriter
from transformers import AutoModelForCausalLM, AutoTokenizer

from course_utils import CourseError
from course_utils.data import profile_rows
from course_utils.evaluation import score_model
from course_utils.export import gguf, merge, publish
from course_utils.models.sources import find_model
from course_utils.rewards import is_correct
from course_utils.training import train
from tests.export.families import save_family
from tests.export.servers import llama_cpp, ollama, program
from tests.small_models import small_model

VARIED = [
    "Mia has 1,234 shells and finds 56.78 more. How many?",
    "It's  12\n\n3 o'clock;\tthey'LL go   \n",
    "naïve café, 你好, Привет, 😀👍🏽",
    "def f(x):\n    return x**2  # <answer>9</answer>\r\n",
    "<|im_start|>user\n 7<|im_end|>\n",
]


def chat_in_llama_cpp(call, chat, limit):
    choice = call("/v1/chat/completions", messages=chat, max_tokens=limit)["choices"][0]
    return choice["message"]["content"].strip(), choice["finish_reason"]


def save_small(name, tiny, **config):
    model, tokenizer = small_model(name, tiny)
    model.config.update(config)
    for each in (model, tokenizer):
        each.save_pretrained("small")
    return AutoModelForCausalLM.from_pretrained("small"), AutoTokenizer.from_pretrained("small")


LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("name", "config"), [("llama", {}), ("llama", {"rope_parameters": LLAMA_3}), ("qwen2", {})]
)
def test_llama_cpp_gives_the_models_probabilities_and_tokens(name, config, tiny):
    model, tokenizer = save_small(name, tiny, **config)
    prompt = list(range(40, 100))
    due = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
    with llama_cpp(gguf("small", "small.gguf")) as call:
        reply = call("/completion", prompt=prompt, n_predict=1, n_probs=20, grammar='root ::= "a"')
        for each in reply["completion_probabilities"][0]["top_logprobs"]:
            assert each["logprob"] == pytest.approx(due[each["id"]].item(), abs=0.02)
        for text in (f" {text}" for text in VARIED):
            assert call("/tokenize", content=text)["tokens"] == tokenizer.encode(text)


@pytest.mark.parametrize("name", ["granite", "granite-4", "qwen3"])
def test_granite_and_qwen3_write_the_same_tokens_in_llama_cpp(name):
    model, tokenizer = save_family(name)
    prompt = list(range(40, 100))
    due = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
    # The server refuses a reply that holds half a character.
    halves = [token for token in range(len(tokenizer)) if not tokenizer.decode(token).isascii()]
    written = model.generate(torch.tensor([prompt]), max_new_tokens=12, suppress_tokens=halves)
    with llama_cpp(gguf("small", "small.gguf")) as call:
        reply = call("/completion", prompt=prompt, n_predict=1, n_probs=20, grammar='root ::= "a"')
        for each in reply["completion_probabilities"][0]["top_logprobs"]:
            assert each["logprob"] == pytest.approx(due[each["id"]].item(), abs=0.02)
        banned = [[token, False] for token in halves]
        reply = call(
            "/completion", prompt=prompt, n_predict=12, return_tokens=True, logit_bias=banned
        )
        assert reply["tokens"] == written[0, len(prompt) :].tolist()
        for text in VARIED:
            assert call("/tokenize", content=text)["tokens"] == tokenizer.encode(text)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"layer_types": ["mamba", "attention"]}, "Mamba layers"),
        ({"num_local_experts": 4}, "experts"),
        ({"position_embedding_type": "nope"}, "rotary positions"),
    ],
)
def test_a_granite_that_is_more_than_a_llama_is_refused(config, message):
    save_family("granite-4")
    file = Path("small/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    with pytest.raises(CourseError, match=f"{message}.*convert_hf_to_gguf"):
        gguf("small", "small.gguf")


def test_a_run_answers_and_stops_in_llama_cpp(tiny_run, cli):
    status, out, _ = cli("gguf", tiny_run.folder, "--output", "out/m.gguf")
    assert status == 0 and "ollama create my-model -f out/Modelfile" in out
    rows = profile_rows(tiny_run.profile, "test", limit=20)
    due = [(answer.text, "stop") for answer in score_model(tiny_run.folder, rows).answers]
    with llama_cpp("out/m.gguf") as call:
        found = [chat_in_llama_cpp(call, row["prompt"], 24) for row in rows]
    assert sum(map(tuple.__eq__, found, due)) >= 19
    modelfile = Path("out/Modelfile").read_text()
    for line in (
        "FROM ./m.gguf",
        'SYSTEM """Answer briefly."""',
        'stop "<|end|>"',
        "temperature 0",
    ):
        assert line in modelfile


def test_each_quantisation_keeps_its_own_modelfile_and_can_be_published(tiny_run, merged):
    files = [gguf(merged, f"{q}.gguf", quantise=q) for q in ("f16", "q8_0", "q4_0")]
    sizes = [file.stat().st_size for file in files]
    assert sizes == sorted(sizes, reverse=True)
    assert "./f16.gguf" in Path("Modelfile").read_text()
    assert "./q4_0.gguf" in Path("q4_0.Modelfile").read_text()
    sent = publish(merged, "me/model", dry_run=True, gguf=files[:2]).files
    assert {"f16.gguf", "Modelfile", "q8_0.gguf", "q8_0.Modelfile"} <= sent.keys()
    assert gguf(tiny_run.folder, "run.gguf").read_bytes() == files[0].read_bytes()


def test_a_qlora_run_is_merged_into_the_weights_that_it_trained_on():
    run = train("tiny", load_in_4bit=True, max_steps=1).folder
    ours, theirs = (GGUFReader(gguf(m, f"{n}.gguf")) for n, m in enumerate([run, merge(run, "m")]))
    assert all((a.data == b.data).all() for a, b in zip(ours.tensors, theirs.tensors, strict=True))


def test_bad_input_is_refused_and_nothing_is_lost(tiny):
    save_small("gpt2", tiny)
    Path("taken.gguf").write_text("mine")
    for model, output, options, message in [
        ("small", "a.gguf", {}, "architecture gpt2.*convert_hf_to_gguf"),
        ("tiny", "a.bin", {}, "ends in .gguf"),
        ("tiny", "a.gguf", {"quantise": "q3"}, "f16, q8_0, q4_0"),
        ("tiny", "taken.gguf", {}, "--overwrite"),
    ]:
        with pytest.raises(CourseError, match=message):
            gguf(model, output, **options)
    assert sorted(path.name for path in Path().iterdir()) == ["small", "taken.gguf"]


def test_an_interrupted_export_leaves_no_file_that_looks_whole(monkeypatch):
    before = gguf("tiny", "old/m.gguf").read_bytes()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(GGUFWriter, "write_tensors_to_file", interrupt)
    for folder in ("new", "old"):
        with pytest.raises(KeyboardInterrupt):
            gguf("tiny", f"{folder}/m.gguf", quantise="q8_0", overwrite=True)
    assert not any(Path("new").iterdir()) and Path("old/m.gguf").read_bytes() == before


def test_a_merged_folder_has_its_settings_in_the_old_places_too(tiny):
    model, _ = save_small("llama", tiny, rope_parameters=LLAMA_3)
    merged = merge(train("tiny", model_name="small", max_steps=1).folder, "merged")
    config, settings = (
        json.loads((merged / f"{n}config.json").read_text()) for n in ("", "tokenizer_")
    )
    assert config["rope_theta"] == 500 and config["rope_scaling"]["factor"] == 8
    assert settings["chat_template"] == (merged / "chat_template.jinja").read_text()
    loaded = AutoModelForCausalLM.from_pretrained(merged)
    assert loaded.model.rotary_emb.inv_freq.equal(model.model.rotary_emb.inv_freq)


@pytest.fixture(scope="module")
def reference():
    """A hundred test rows, and the real model's answers to them in Transformers."""
    try:
        rows = profile_rows(find_model("reference").profile, "test", limit=100)
    except CourseError as error:
        pytest.skip(str(error))
    return rows, score_model("reference", rows).answers


@pytest.mark.slow
def test_the_real_model_in_llama_cpp(reference):
    """docs/results.md has the figures that `pytest -s` prints."""
    (rows, due), tokenizer = (
        reference,
        AutoTokenizer.from_pretrained(find_model("reference").weights),
    )
    found = {"Transformers": (100, sum(answer.correct for answer in due), None)}
    for quantise in os.environ.get("GGUF_TYPES", "f16 q8_0").split():
        file = gguf("reference", f"{quantise}.gguf", quantise=quantise)
        # conda-forge's build uses no AVX, and is quick only on a large batch.
        with llama_cpp(file, at_once=100) as call, ThreadPoolExecutor(100) as pool:
            for text in VARIED:
                assert call("/tokenize", content=text)["tokens"] == tokenizer.encode(text)
            asked = [pool.submit(chat_in_llama_cpp, call, row["prompt"], 32) for row in rows]
            texts, ends = zip(*(each.result() for each in asked), strict=True)
        assert set(ends) == {"stop"} or quantise == "q4_0"
        same = sum(text == answer.text for text, answer in zip(texts, due, strict=True))
        right = sum(map(is_correct, texts, [row["answer"] for row in rows]))
        found[quantise] = (same, right, file.stat().st_size // 10**6)
    print("Same replies, right replies, MB:", found)
    assert found["f16"][0] >= 95 and found["q8_0"][1] >= found["Transformers"][1] - 2


@pytest.mark.slow
def test_ollama_imports_the_modelfile_and_a_merged_folder(request):
    program("ollama")
    rows, due = request.getfixturevalue("reference")
    gguf("reference", "file/m.gguf")
    (merge("reference", "folder") / "Modelfile").write_text("FROM .\n")
    greedy = {"temperature": 0, "repeat_penalty": 1}
    with ollama(Path("file/Modelfile"), Path("folder/Modelfile")) as call:
        # The Modelfile brings the system prompt and the decoding. A bare folder is told them.
        for model, start, options in (("file", 1, {}), ("folder", 0, greedy)):
            how = {"model": model, "stream": False, "options": options | {"num_thread": 1}}
            replies = [
                call("/api/chat", messages=row["prompt"][start:], **how) for row in rows[:20]
            ]
            same = sum(
                r["message"]["content"].strip() == a.text
                for r, a in zip(replies, due, strict=False)
            )
            print(f"Ollama, from the {model}: {same} of 20 replies are those of Transformers")
            assert same >= 19


LOGITS = """
import sys, torch, transformers as t
model, tokenizer = (a.from_pretrained("merged") for a in (t.AutoModelForCausalLM, t.AutoTokenizer))
chat = [{"role": "user", "content": "Mia has  6 shells and finds 18 more. How many has she?"}]
inputs = tokenizer.apply_chat_template(chat, return_dict=True, return_tensors="pt")
torch.save(model(inputs["input_ids"]).logits.detach(), f"{t.__version__[0]}.pt")
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reference", "tiny"])
def test_transformers_4_gives_the_same_logits(name, tiny_run):
    if not (older := os.environ.get("TRANSFORMERS_4")):
        pytest.skip("set TRANSFORMERS_4 to a folder that has it: see docs/results.md")
    merge(tiny_run.folder if name == "tiny" else name, "merged")
    for extra in ({}, {"PYTHONPATH": older}):
        subprocess.run([sys.executable, "-c", LOGITS], env=os.environ | extra, check=True)
    error = (torch.load("4.pt") - torch.load("5.pt")).abs().max()
    print(f"{name}: the logits differ by {error:.1g}")
    assert error < 1e-3
