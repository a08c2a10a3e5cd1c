import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from course_utils import CourseError
from course_utils.evaluation import evaluate
from course_utils.export import gguf, merge, read_export
from course_utils.models.loader import load_base, load_for_inference
from course_utils.models.sources import find_model
from course_utils.training import train

PLAIN_TRANSFORMERS = """
import json, sys, torch
sys.modules["peft"] = sys.modules["course_utils"] = None
from transformers import AutoModelForCausalLM, AutoTokenizer
model = AutoModelForCausalLM.from_pretrained("merged")
tokenizer = AutoTokenizer.from_pretrained("merged")
answers, logits = [], []
for question in json.load(sys.stdin):
    chat = [{"role": "system", "content": "Answer briefly."}, {"role": "user", "content": question}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=24)
    logits.append((output, model(output).logits.detach()))
    tokens = output[0, inputs["input_ids"].shape[1]:]
    answers.append(tokenizer.decode(tokens, skip_special_tokens=True).strip())
torch.save(logits, "logits.pt")
print(json.dumps(answers))
"""


@pytest.mark.parametrize("which", ["tiny", pytest.param("reference", marks=pytest.mark.slow)])
def test_plain_transformers_gives_the_adapters_answers_and_logits(which, request):
    adapter = request.getfixturevalue("tiny_run").folder if which == "tiny" else which
    merged = merge(adapter, "merged")
    assert {t.dtype for t in load_file(merged / "model.safetensors").values()} == {torch.float32}
    rows = 20 if which == "tiny" else 6
    result = evaluate(adapter, baseline="base", limit=rows, max_new_tokens=24, device="cpu")
    questions = json.dumps([answer.question for answer in result.model.answers])
    output = subprocess.check_output(
        [sys.executable, "-c", PLAIN_TRANSFORMERS], input=questions, text=True
    )
    assert json.loads(output) == [answer.text for answer in result.model.answers]
    assert json.loads(output) != [answer.text for answer in result.baseline.answers]
    live, _ = load_for_inference(find_model(adapter), "fp32", "cpu")
    drift = max((live(ids).logits - logits).abs().max() for ids, logits in torch.load("logits.pt"))
    print(f"Largest logit change: {drift:.2g}")
    assert drift < 1e-3


def test_an_export_is_replaced_only_when_asked(tiny_run):
    weights = merge(tiny_run.folder, "merged") / "model.safetensors"
    with pytest.raises(CourseError, match="--overwrite"):
        merge(tiny_run.folder, "merged", precision="bf16")
    assert next(iter(load_file(weights).values())).dtype == torch.float32
    merge(tiny_run.folder, "merged", precision="bf16", overwrite=True)
    assert next(iter(load_file(weights).values())).dtype == torch.bfloat16


def test_overwrite_never_takes_a_run_or_a_base_model(tiny_run, tiny):
    for folder in (tiny_run.folder, tiny_run.final_model, tiny):
        with pytest.raises(CourseError, match="Choose another"):
            merge(tiny_run.folder, folder, overwrite=True)


def test_an_adapter_that_does_not_fit_is_refused(tiny_run, tmp_path):
    weights = shutil.copytree(tiny_run.final_model, tmp_path / "odd") / "adapter_model.safetensors"
    save_file(
        {k.replace("q_proj", "x_proj"): v.clone() for k, v in load_file(weights).items()}, weights
    )
    with pytest.raises(CourseError, match="Cannot load"):
        merge("odd", "merged")
    assert not (tmp_path / "merged").exists()


def edited_copy(run, file, **changes):
    folder = shutil.copytree(run.final_model, "copy", dirs_exist_ok=True)
    path = Path(folder, file)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def test_the_command_prints_the_drift(cli, tiny_run):
    status, out, err = cli("merge", tiny_run.folder, "--output-dir", "merged")
    export = read_export("merged")
    assert (status, err) == (0, "") and str(export.drift) in out
    assert export.drift.largest_logit_change < 1e-3 < 1 < export.adapter_effect.largest_logit_change


def test_a_base_with_the_right_shapes_and_other_weights_is_refused(tiny_run, tiny):
    adapter = edited_copy(tiny_run, "adapter_config.json", base_model_name_or_path="moved")
    weights = Path(shutil.copytree(tiny, "moved"), "model.safetensors")
    merge(adapter, "from-a-true-copy")
    tensors = {name: tensor.clone() for name, tensor in load_file(weights).items()}
    tensors["model.norm.weight"] *= 1.1
    save_file(tensors, weights)
    with pytest.raises(CourseError, match=r"trained on tiny.*weights differ"):
        merge(adapter, "merged")
    assert not Path("merged").exists()


def test_an_adapter_with_layers_missing_is_refused(tiny_run):
    weights = Path(shutil.copytree(tiny_run.final_model, "odd"), "adapter_model.safetensors")
    save_file({k: v.clone() for k, v in load_file(weights).items() if ".2." not in k}, weights)
    with pytest.raises(CourseError, match="Cannot load"):
        merge("odd", "merged")


def test_a_model_that_overflows_is_not_saved(tiny_run):
    adapter = edited_copy(tiny_run, "adapter_config.json", lora_alpha=1e12)
    with pytest.raises(CourseError, match="not finite"):
        merge(adapter, "merged", precision="fp16")
    assert [path.name for path in Path().iterdir()] == ["copy"]


def test_the_adapters_own_template_and_end_token_are_kept(tiny_run):
    adapter = edited_copy(tiny_run, "tokenizer_config.json", eos_token="<|user|>")
    template = Path(adapter, "chat_template.jinja")
    template.write_text("{# mine #}" + template.read_text())
    merged = merge(adapter, "merged")
    assert (merged / "chat_template.jinja").read_text() == template.read_text()
    assert json.loads((merged / "generation_config.json").read_text())["eos_token_id"] == [3, 1]


@pytest.fixture(scope="module")
def qlora_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qlora")
    return train("tiny", output_dir=folder, load_in_4bit=True, max_steps=2, learning_rate=2e-4)


def test_a_qlora_adapter_goes_into_the_weights_that_it_was_trained_on(qlora_run, warned):
    chosen = read_export(merge(qlora_run.folder, "chosen"))
    assert chosen.route == "dequantised" and not warned.text
    other = read_export(merge(qlora_run.folder, "other", route="original"))
    assert chosen.drift.largest_logit_change < 1e-3 < 0.1 < other.drift.largest_logit_change
    assert "Evaluate it before" in warned.text


def test_an_adapter_with_no_record_must_be_given_its_route(qlora_run):
    shutil.copytree(qlora_run.final_model, "bare", ignore=shutil.ignore_patterns("trained_with.*"))
    for export in (merge, gguf):
        with pytest.raises(CourseError, match=r"--route original.*--route dequantised"):
            export("bare", "out.gguf")
    given, due = (
        load_file(folder / "model.safetensors")
        for folder in (merge("bare", "given", route="dequantised"), merge(qlora_run.folder, "due"))
    )
    assert all(given[key].equal(due[key]) for key in due)


def test_a_sentencepiece_model_comes_along_for_llama_cpps_converter(tiny):
    base = Path(shutil.copytree(tiny, "base"))
    described = json.loads((base / "tokenizer.json").read_text())
    described["model"]["byte_fallback"] = True
    (base / "tokenizer.json").write_text(json.dumps(described))
    run = train("tiny", model_name="base", max_steps=1, batch_size=2)
    assert not (merge(run.folder, "without") / "tokenizer.model").exists()
    (base / "tokenizer.model").write_bytes(b"pieces")
    assert (merge(run.folder, "with") / "tokenizer.model").read_bytes() == b"pieces"


def test_the_4bit_route_rounds_a_small_update_away(qlora_run):
    export = read_export(merge(qlora_run.folder, "merged", route="4bit"))
    assert export.precision == "nf4" and export.drift.kl > export.adapter_effect.kl / 2


def test_the_nf4_export_reloads_and_answers(tiny_run, qlora_run):
    assert read_export(merge(qlora_run.folder, "qlora", precision="nf4")).route == "original"
    merged = merge(tiny_run.folder, "merged", precision="nf4")
    model = load_base(str(merged), "auto", "cpu")
    assert model.model.layers[0].mlp.up_proj.weight.quant_state.quant_type == "nf4"
    assert read_export(merged).weights_bytes < 1.2e6 and not (merged / "unquantised").exists()
    assert evaluate(merged, baseline="base", limit=100).comparison.interval[0] > 0
    with pytest.raises(CourseError, match="already rounded"):
        merge(merged, "again")


def test_a_full_fine_tune_is_exported_as_it_is():
    run = train("tiny", lora_rank=0, max_steps=1)
    trained, saved = (
        load_file(f / "model.safetensors") for f in (run.final_model, merge(run.folder, "m"))
    )
    assert trained.keys() == saved.keys() and all(trained[key].equal(saved[key]) for key in saved)
    assert read_export(merge(run.folder, "half", precision="fp16")).precision == "fp16"
    with pytest.raises(CourseError, match="Leave out --route"):
        merge(run.folder, "other", route="original")


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        ("--route best", "dequantised"),
        ("--precision int3", "nf4"),
        ("--route 4bit --precision fp16", "Leave out"),
    ],
)
def test_impossible_choices(cli, tiny_run, flags, fix):
    status, _, err = cli("merge", tiny_run.folder, "--output-dir", "out", *flags.split())
    assert status == 1 and fix in err and not Path("out").exists()
