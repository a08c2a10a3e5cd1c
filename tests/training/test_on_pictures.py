from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, TrainerCallback, set_seed
from trl import GRPOConfig, GRPOTrainer

from course_utils.evaluation import answer_rows, evaluate
from course_utils.export import merge
from course_utils.fast import pictures
from course_utils.models.sources import tiny_vision_model
from course_utils.tasks import Task
from course_utils.training import FastGRPOTrainer, train
from course_utils.training.run_identity import questions_in

QUESTIONS = ("What is 3 plus 4?", "Mia has 6 shells and finds 8 more. How many has she now?")
TEXT_MODEL = r".*text_model.*_proj"


def picture(number):
    noise = torch.randint(256, (2, 2, 3), generator=torch.Generator().manual_seed(number))
    return Image.fromarray(noise.byte().numpy()).resize((64, 64))


def rows(count):
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    return [{"prompt": chats[n // 2 % 2], "image": picture(n), "answer": "7"} for n in range(count)]


def loaded():
    """The toy model, with random weights, so that a mixed-up picture changes the replies."""
    model = AutoModelForImageTextToText.from_pretrained(tiny_vision_model())
    for weight in (each for each in model.parameters() if each.dim() > 1):
        weight.data.normal_(0, 0.08, generator=torch.Generator().manual_seed(weight.numel()))
    processor = AutoProcessor.from_pretrained(tiny_vision_model(), do_image_splitting=False)
    return model, processor


def one_step(kind, replies, targets=TEXT_MODEL, **settings):
    """The trainer, its gradient, and how many pictures it encoded. It fills or uses `replies`."""
    set_seed(0)
    (model, processor), gradients, encoded = loaded(), [], []

    class Note(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.extend(
                w.grad.flatten().clone() for w in model.parameters() if w.requires_grad
            )

    config = {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 2, "max_steps": 1}
    config |= {"num_generations": 4, "max_completion_length": 6, "max_grad_norm": 0, "bf16": False}
    trainer = kind(
        model,
        lambda completions, **_: [float(n % 3) for n in range(len(completions))],
        GRPOConfig("out", use_cpu=True, activation_checkpointing=False, **config | settings),
        Dataset.from_list(rows(4)),
        processing_class=processor,
        peft_config=LoraConfig(target_modules=targets, init_lora_weights=False),
        callbacks=[Note()],
    )
    model.model.connector.register_forward_hook(lambda _, __, out: encoded.append(len(out)))
    sample = trainer._generate_single_turn

    def same_replies(*arguments):
        own, *others = sample(*arguments)
        replies.extend([] if replies else own)
        return replies, *others

    trainer._generate_single_turn = same_replies
    trainer.train()
    return trainer, torch.cat(gradients), sum(encoded)


# The bonus is a mean over each micro-batch, and the two trainers would shuffle differently.
BONUS = {"entropy_coef": 0.1, "per_device_train_batch_size": 16, "gradient_accumulation_steps": 1}


@pytest.mark.parametrize("settings", [{}, {"beta": 0.1}, BONUS], ids=["plain", "KL", "bonus"])
def test_the_gradient_is_trls_and_each_picture_is_encoded_once(settings):
    trainer, ours, encoded = one_step(FastGRPOTrainer, replies := [], **settings)
    _, due, encoded_by_trl = one_step(GRPOTrainer, replies, **settings)
    assert not trainer.fallbacks and (ours - due).norm() < 1e-4 * due.norm()
    assert encoded == 4 and encoded_by_trl >= 32


def test_an_encoder_that_is_trained_gets_trls_own_code():
    trainer, ours, _ = one_step(FastGRPOTrainer, replies := [], "all-linear")
    _, due, _ = one_step(GRPOTrainer, replies, "all-linear")
    assert "pictures" in trainer.fallbacks["scoring"] and (ours - due).norm() < 1e-4 * due.norm()


@pytest.mark.parametrize("most_bytes", [1e9, 1], ids=["all kept", "none kept"])
def test_the_replies_are_those_of_generate(most_bytes, monkeypatch):
    monkeypatch.setattr(pictures, "_MOST_BYTES", most_bytes)
    (model, processor), due = loaded(), []
    for row in rows(8):
        parts = [{"type": "image", "image": row["image"]}]
        parts.append({"type": "text", "text": row["prompt"][0]["content"]})
        how = {"add_generation_prompt": True, "tokenize": True, "return_tensors": "pt"}
        chat = [{"role": "user", "content": parts}]
        inputs = processor.apply_chat_template(chat, return_dict=True, **how)
        ids = model.generate(**inputs, max_new_tokens=6)[0, inputs["input_ids"].size(1) :]
        due.append(processor.decode(ids, skip_special_tokens=True).strip())
    scores = answer_rows(
        model.requires_grad_(False), processor, rows(8), max_new_tokens=6, batch_size=3
    )
    assert [answer.text for answer in scores.answers] == due
    assert len(set(due)) > len(QUESTIONS)  # so the pictures mattered


def test_kept_vectors_are_dropped_once_the_encoder_has_changed():
    (model, processor), (fresh, _) = loaded(), loaded()

    def replies(model):
        scores = answer_rows(model.requires_grad_(False), processor, rows(4), max_new_tokens=6)
        return [answer.text for answer in scores.answers]

    earlier = replies(model)
    for each in (model, fresh):
        each.model.connector.modality_projection.proj.weight.data *= -1
    assert replies(model) == replies(fresh) != earlier


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("pictures"), ["question,image,answer,split"]
    for n in range(12):
        picture(n).save(folder / f"{n}.png")
        lines.append(f"{QUESTIONS[0]},{n}.png,7,{'train' if n < 8 else 'test'}")
    (folder / "rows.csv").write_text("\n".join(lines))
    return str(folder / "rows.csv")


@pytest.fixture(scope="module")
def run(data):
    where = Path(data).parent / "run"
    return train(
        "tiny", model_name=tiny_vision_model(), dataset=data, max_steps=3, output_dir=where
    )


def test_a_run_trains_only_the_text_model_and_notes_which_picture_each_sample_had(run):
    from safetensors.torch import load_file

    names = load_file(run.final_model / "adapter_model.safetensors")
    assert names and all(".text_model." in name for name in names)
    assert run.samples()[0]["prompt"][-1]["content"].endswith(f".png] {QUESTIONS[0]}")


def test_a_merged_model_answers_as_its_adapter_did_and_the_report_has_the_pictures(run, capsys):
    result = evaluate(run.folder, baseline="base", output_dir="scores", samples=2)
    assert len(result.model.answers) == 4 and result.train_overlap == 0
    assert Path("scores/report.html").read_text().count("data:image/jpeg;base64,") == 4
    merged = merge(run.folder, "merged")
    assert evaluate(merged).model.answers == result.model.answers

    usage = (merged / "README.md").read_text().partition("```python")[2].partition("```")[0]
    first = result.model.answers[0]
    blanks = {"FOLDER_OR_HUB_ID": "merged", "YOUR QUESTION": first.question}
    for blank, value in (blanks | {"YOUR_PICTURE.png": first.picture}).items():
        usage = usage.replace(blank, value)
    capsys.readouterr()
    exec(usage, {})
    assert capsys.readouterr().out.strip().startswith(first.text)


@pytest.mark.parametrize("in_parts", [False, True], ids=["text", "parts"])
def test_the_rows_of_a_hand_built_trainer_are_known_again(in_parts):
    given = rows(4)
    for row in given if in_parts else []:
        parts = [{"type": "image"}, {"type": "text", "text": row["prompt"][0]["content"]}]
        row["prompt"] = [{"role": "user", "content": parts}]
    trainer = SimpleNamespace(train_dataset=Dataset.from_list(given), _is_vlm=True)
    task = Task(given)
    assert questions_in(trainer) == task.question_digests(task.load()) != set()


def test_a_tasks_own_check_gets_the_path_of_the_picture():
    seen = []
    task = Task(rows(8), check=lambda text, row: seen.append(row["image"]) or "7" in text)
    run = train("tiny", model_name=tiny_vision_model(), task=task, max_steps=1)
    assert len(run.metrics()) == 1 and all(Path(file).is_file() for file in seen)


@pytest.mark.parametrize(
    "command",
    [
        "warm-start --profile tiny --model-name VLM --dataset DATA",
        "train --profile tiny --model-name VLM --dataset DATA --set warm_start=true",
        "train --profile tiny --model-name VLM --dataset DATA --set dynamic_sampling=2",
        "train --profile tiny --dataset DATA",
        "plan --profile tiny --model-name VLM",
        "evaluate tiny --dataset DATA",
        "evaluate RUN --shots 2",
        "evaluate RUN --endpoint http://localhost:1/v1",
        "sample RUN --output replies.jsonl",
        "chat RUN",
        "gguf RUN --output model.gguf",
        "script RUN --output-dir script",
    ],
)
def test_what_cannot_take_pictures_says_so_before_it_loads_a_model(
    command, run, data, cli, monkeypatch
):
    monkeypatch.setattr("course_utils.models.loader.load_base", None)
    names = {"VLM": tiny_vision_model(), "DATA": data, "RUN": run.folder}
    status, _, error = cli(*(names.get(word, word) for word in command.split()))
    assert status == 1 and "pictures" in error and "cannot" in error
