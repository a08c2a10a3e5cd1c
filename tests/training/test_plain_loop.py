import subprocess
import sys
from dataclasses import replace
from statistics import mean

import pytest
import torch
from peft import PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, get_scheduler

from course_utils import CourseError
from course_utils.data import profile_rows
from course_utils.models import load_policy
from course_utils.profiles import load_profile
from course_utils.rewards import correctness_reward
from course_utils.training import LoopSettings, lora_config, train_plain, train_reward_model
from course_utils.training.plain.gradient import Experience, accumulate_gradient
from course_utils.training.plain.loop import learning_rate_at
from course_utils.training.plain.rollouts import sample
from tests.small_models import small_model

TINY = load_profile("tiny", device="cpu")
ROWS = profile_rows(TINY, "train", limit=500)
SHORT = {"max_steps": 3, "max_new_tokens": 8}


def with_adapter():
    model, tokenizer = load_policy(TINY)
    torch.manual_seed(0)
    return get_peft_model(model, lora_config(TINY)), tokenizer


def length(completion_ids, **_):
    return [len(ids) + sum(ids) % 3 for ids in completion_ids]


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in (1, 2))])
def test_it_learns(seed):
    settings = LoopSettings(max_new_tokens=16, micro_batch_size=32, seed=seed)
    rewards = [
        e["reward"] for e in train_plain(*with_adapter(), ROWS, correctness_reward, settings)
    ]
    assert mean(rewards[-15:]) - mean(rewards[:5]) > 0.2


@pytest.mark.parametrize("lora", [True, False])
def test_what_it_saves_loads_without_us(lora, tiny, tmp_path):
    model, tokenizer = with_adapter() if lora else load_policy(TINY)
    settings = LoopSettings(**SHORT, beta=0.1, num_iterations=2, save_steps=2)
    log = train_plain(model, tokenizer, ROWS, length, settings, output_dir="out")
    assert log[0]["kl"] == pytest.approx(0, abs=1e-6) and log[-1]["kl"] > 1e-6
    assert log[0]["reward"] == log[1]["reward"]
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"checkpoint-2", "final_model", "metrics.jsonl"}
    loaded = AutoModelForCausalLM.from_pretrained(tiny if lora else "out/final_model")
    loaded = PeftModel.from_pretrained(loaded, "out/final_model") if lora else loaded
    ids = torch.tensor([[5, 40, 41]])
    torch.testing.assert_close(loaded(ids).logits, model(ids).logits)
    with pytest.raises(CourseError, match="holds other files"):
        train_plain(model, tokenizer, ROWS, length, settings, output_dir="out")


def test_a_given_reference_and_the_adapter_switched_off_agree():
    settings = LoopSettings(**SHORT, beta=0.5)
    off = train_plain(*with_adapter(), ROWS, length, settings)
    given = train_plain(*with_adapter(), ROWS, length, settings, reference=load_policy(TINY)[0])
    assert [e["kl"] for e in off] == pytest.approx([e["kl"] for e in given], rel=1e-3, abs=1e-7)


def test_text_prompts_and_a_reward_model():
    judge = train_reward_model([{"prompt": "Hi", "chosen": "7", "rejected": "No"}], "tiny", "judge")
    prompts = ["2 + 2 =", "What is 3 plus 4?", "Ava has", "6 / 3"]
    log = train_plain(*with_adapter(), prompts, [judge, length], LoopSettings(**SHORT))
    assert log[0]["grad_norm"] > 0 and "rewards/reward_model/mean" in log[0]


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_top_k_of_one_is_what_generate_writes_for_each_prompt_alone(architecture, tiny):
    model, tokenizer = small_model(architecture, tiny)
    rows = [{"prompt": "Hi"}, {"prompt": "Ava has 4 apples and buys 2 more."}]
    batch = sample(model.eval(), tokenizer, rows, LoopSettings(top_k=1, max_new_tokens=6))
    for row, ours in zip(rows, batch.completion_ids, strict=True):
        prompt = tokenizer(row["prompt"], return_tensors="pt")
        assert torch.equal(
            model.generate(**prompt, max_new_tokens=6, do_sample=False)[0, -6:], ours
        )


def test_the_schedule_is_the_trainers():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1e-3)
    theirs = get_scheduler("linear", optimizer, 3, 10).lr_lambdas[0]
    settings = LoopSettings(max_steps=10, warmup_steps=3)
    for step in range(10):
        assert learning_rate_at(step, settings) == pytest.approx(1e-3 * theirs(step))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variant": "dappo"}, "Did you mean 'dapo'"),
        ({"num_generations": 1}, "2 or more"),
        ({"temperature": 0}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"beta": -1}, "beta"),
        ({"clip": 0.2}, "lowest and highest"),
        ({"max_steps": 2.5}, "whole number"),
        ({"reward_weights": (1, 2)}, "one of reward_weights"),
        ({"prompts": ROWS[:2]}, "one batch takes 4"),
        ({"prompts": "Hi there"}, "list of prompts"),
        ({"rewards": []}, "nothing to learn"),
        ({"rewards": lambda completions, gold, **_: 0}, "gold"),
        ({"rewards": lambda **_: 1.0}, "one score for each"),
    ],
)
def test_bad_input(changes, message):
    given = {"prompts": ROWS, "rewards": length} | changes
    with pytest.raises(CourseError, match=message):
        prompts, rewards = given.pop("prompts"), given.pop("rewards")
        train_plain(*with_adapter(), prompts, rewards, LoopSettings(**SHORT | given))


def test_a_frozen_model_is_refused():
    model, tokenizer = with_adapter()
    with pytest.raises(CourseError, match="is_trainable"):
        train_plain(model.requires_grad_(False), tokenizer, ROWS, length)


def test_it_has_no_trl_in_it():
    code = (
        "import sys; from course_utils.training import train_plain; assert 'trl' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_in_fp16_a_small_gradient_is_not_lost():
    def gradient(precision):
        model, tokenizer = load_policy(TINY)
        torch.manual_seed(0)
        batch = sample(model, tokenizer, ROWS[:8], settings := LoopSettings(**SHORT))
        model = get_peft_model(model.half().to(precision), lora_config(TINY))
        faint = torch.linspace(-1, 1, 8) / 3000  # as when a loss is shared over many more tokens
        accumulate_gradient(model, Experience(batch, faint, None, None), settings)
        return torch.cat([w.grad.flatten() for w in model.parameters() if w.requires_grad])

    exact = gradient(torch.float32)
    assert (gradient(torch.float16) - exact).norm() < 0.02 * exact.norm()


def test_a_stopped_loop_goes_on_to_the_weights_of_an_unbroken_one():
    settings = LoopSettings(max_steps=6, max_new_tokens=8, beta=0.1, num_iterations=2, save_steps=2)

    def run(folder, settings=settings, **options):
        model, tokenizer = with_adapter()
        log = train_plain(model, tokenizer, ROWS, length, settings, output_dir=folder, **options)
        return log, [weight.tolist() for weight in model.parameters() if weight.requires_grad]

    with pytest.raises(ZeroDivisionError):
        run("stopped", on_step=lambda entry: 1 / (entry["step"] - 3))
    with pytest.raises(CourseError, match="other settings"):
        run("stopped", replace(settings, beta=0.2), resume=True)
    assert run("stopped", resume=True) == run("unbroken")
