"""On the same rollouts, FastGRPOTrainer's loss, gradients and metrics are the installed TRL's."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, get_peft_model
from trl import GRPOTrainer

from course_utils.fast import (
    direct,
    half_weights,
    packing,
    projections,
    sampler,
    workspace,
)
from course_utils.fast.decoder import can_decode
from course_utils.fast.scoring import Rollout
from course_utils.training import FastGRPOTrainer
from tests.small_models import COVERED, DECODED, NOT_COVERED, small_model
from tests.training.rollouts import assert_same_training, build, train

LOSSES = ["grpo", "bnpo", "dr_grpo", "dapo", "cispo", "sapo", "luspo", "vespo"]


@pytest.fixture
def both(tiny, tmp_path):
    """Trains both, checks that they agree, and returns the fast trainer and both results."""

    def run(architecture="llama", attention="sdpa", **settings):
        model, tokenizer = small_model(architecture, tiny, attn_implementation=attention)
        model.save_pretrained(tmp_path / "model")  # a full fine-tune reloads its reference
        model.config._name_or_path = str(tmp_path / "model")
        stock = train(build(GRPOTrainer, copy.deepcopy(model), tokenizer, tmp_path, **settings))
        trainer = build(FastGRPOTrainer, model, tokenizer, tmp_path, **settings)
        fast = train(trainer)
        assert_same_training(fast, stock)
        return trainer, fast, stock

    return run


@pytest.mark.parametrize("beta", [0, 0.1])
@pytest.mark.parametrize("num_iterations", [1, 2])
@pytest.mark.parametrize("loss_type", LOSSES)
def test_every_loss(both, loss_type, num_iterations, beta):
    trainer, (gradients, _), _ = both(loss_type=loss_type, num_iterations=num_iterations, beta=beta)
    assert not trainer.fallbacks
    assert all(gradient.norm() > 1e-3 for gradient in gradients)


@pytest.mark.parametrize("beta", [0, 0.1])
@pytest.mark.parametrize("lora", [True, False])
@pytest.mark.parametrize("architecture", COVERED)
def test_covered_architectures(both, architecture, lora, beta):
    assert not both(architecture, lora=lora, beta=beta)[0].fallbacks


@pytest.mark.parametrize("architecture", NOT_COVERED)
def test_other_architectures_fall_back(both, architecture):
    assert "scoring" in both(architecture)[0].fallbacks


@pytest.mark.parametrize(
    "settings",
    [
        {"scale_rewards": "none"},
        {"scale_rewards": "batch"},
        {"multi_objective_aggregation": "normalize_then_sum"},
        {"mask_truncated_completions": True},
        {"mask_truncated_completions": True, "loss_type": "grpo", "beta": 0.1},
        {"importance_sampling_level": "sequence", "loss_type": "grpo", "num_iterations": 2},
        {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 8},
        {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1},
        {"gradient_accumulation_steps": 2, "steps_per_generation": 4},
        {"gradient_accumulation_steps": 4, "steps_per_generation": 2},
        {"gradient_accumulation_steps": 3, "steps_per_generation": 2},
        {"top_entropy_quantile": 0.5},
        {"entropy_coef": 0.05},
        {"off_policy_mask_threshold": 0.01, "num_iterations": 2},
        {"pad_to_multiple_of": 16, "architecture": "gpt2"},
        {"activation_checkpointing": True},
        {"attention": "eager"},
        {"attention": "eager", "architecture": "gpt2"},
        {"tied": ()},
        {"tied": (0, 1, 2)},
        {"lora": {"use_dora": True}},
        {"lora": {"use_rslora": True, "target_modules": ["q_proj", "v_proj"]}},
        {"lora": {"bias": "all"}, "architecture": "qwen2"},
        {"lora": {"lora_dropout": 0.2}, "disable_dropout": False},
    ],
    ids=str,
)
def test_other_settings(both, settings):
    both(**settings)


def test_clipping_really_acts_in_these_tests(both):
    _, (_, logs), _ = both(num_iterations=2)
    assert logs[1]["clip_ratio/region_mean"] > 0


def test_an_all_tied_batch_gives_zeros_and_not_none(both):
    _, (gradients, _), _ = both(tied=(0, 1, 2, 3))
    assert not gradients[0].any()


def test_rows_spread_over_several_packs(both, monkeypatch):
    monkeypatch.setattr(packing, "MOST_NODES", 3)
    both(per_device_train_batch_size=16, gradient_accumulation_steps=1, beta=0.1)


@pytest.mark.parametrize("settings", [{}, {"beta": 0.1}, {"num_iterations": 2}], ids=str)
def test_metrics_equal_trls_in_one_micro_batch(both, settings):
    _, fast, stock = both(per_device_train_batch_size=16, gradient_accumulation_steps=1, **settings)
    for ours, theirs in zip(fast[1], stock[1], strict=True):
        for name in ours.keys() - {"step_time"}:
            assert ours[name] == pytest.approx(theirs[name], rel=1e-4, abs=1e-6), name


@pytest.fixture
def both_on_real_samples(tiny, tmp_path, monkeypatch):
    """The fast trainer samples, and stock TRL is given those tokens. Also counts forward passes."""

    def run(architecture="llama", **settings):
        settings = {"top_k": 3, "fixed": False, "max_completion_length": 40} | settings
        fast = build(FastGRPOTrainer, *small_model(architecture, tiny), tmp_path, **settings)
        sampled, sample, passes = [], fast._generate_single_turn, []

        def sample_and_note(*args):
            with torch.random.fork_rng([]):  # so that both trainers go on to shuffle alike
                sampled.append(sample(*args))
            return sampled[-1]

        fast._generate_single_turn = sample_and_note
        forward = direct.DirectScorer._forward
        monkeypatch.setattr(
            direct.DirectScorer, "_forward", lambda *args: passes.append(1) or forward(*args)
        )
        ours = train(fast)
        stock = build(GRPOTrainer, *small_model(architecture, tiny), tmp_path, **settings)
        stock._generate_single_turn = lambda *_: sampled.pop(0)
        theirs = train(stock)
        assert_same_training(ours, theirs)
        assert not fast.fallbacks
        return ours[1], theirs[1], len(passes)

    return run


def test_a_tape_that_fills_up_gives_the_same_update(both_on_real_samples, monkeypatch):
    tapes, blank_tape = [], workspace.Workspace.blank_tape

    def short_tape(*arguments):
        tapes.append(tape := blank_tape(*arguments))
        tape.limit //= 3
        return tape

    monkeypatch.setattr(workspace.Workspace, "blank_tape", short_tape)
    *_, forward_passes = both_on_real_samples()
    assert forward_passes and all(0 < tape.length <= tape.limit for tape in tapes)


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_entropy_noted_while_sampling_is_trls(both_on_real_samples, architecture):
    one_pass = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1}
    *logs, _ = both_on_real_samples(architecture, tied=(0, 1, 2), **one_pass)
    ours, theirs = ([log["entropy"] for log in each] for each in logs)
    assert ours == pytest.approx(theirs, rel=1e-5)


@pytest.mark.parametrize("architecture", DECODED)
def test_an_on_policy_step_has_no_second_forward_pass(both_on_real_samples, architecture, tiny):
    assert can_decode(small_model(architecture, tiny)[0])
    assert both_on_real_samples(architecture)[2] == 0


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="needs x86")
@pytest.mark.parametrize("settings", [{}, {"beta": 0.1, "num_iterations": 2}], ids=str)
@pytest.mark.parametrize("architecture", ["published", "wide"])
def test_weights_are_kept_in_16_bits_only_if_they_fit(
    both_on_real_samples, monkeypatch, architecture, settings
):
    halved = []
    monkeypatch.setattr(projections, "half_weights_win", lambda _: True)
    monkeypatch.setattr(
        projections,
        "half_multiplier",
        lambda *args: halved.append(1) or half_weights.half_multiplier(*args),
    )
    both_on_real_samples(architecture, **settings)
    assert bool(halved) == (architecture == "published")


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="needs x86")
@pytest.mark.parametrize("is_training", [False, True])
def test_a_model_that_is_only_being_scored_need_not_be_frozen_for_16_bits(monkeypatch, is_training):
    monkeypatch.setattr(projections, "half_weights_win", lambda _: True)
    layer, x = torch.nn.Linear(400, 400).half().float().train(is_training), torch.randn(3, 400)
    with torch.no_grad():
        projection = projections.Projection([layer], {})
        assert torch.allclose(projection(x), layer(x), atol=1e-5)
    assert projection._copies._in_half != is_training


def test_one_weight_that_needs_32_bits_is_found_in_any_row():
    weight = torch.ones(300, 8)
    assert half_weights.fits_in_half(weight)
    weight[-1, -1] += 2**-12
    assert not half_weights.fits_in_half(weight)


@pytest.mark.parametrize("case", ["tape", "no tape", "off-policy"])
def test_a_pass_may_have_many_packs(both_on_real_samples, monkeypatch, case):
    monkeypatch.setattr(packing, "MOST_NODES", 90)
    if case == "no tape":
        monkeypatch.setattr(workspace, "longest_tape", lambda _: 1000)
    one_pass = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1}
    both_on_real_samples(num_iterations=2 if case == "off-policy" else 1, **one_pass)


def test_the_tape_serves_when_one_rows_reply_is_in_anothers_prompt(tiny):
    plain, _ = small_model("llama", tiny)
    model = get_peft_model(plain, LoraConfig(target_modules="all-linear", init_lora_weights=False))
    space, greedy = workspace.Workspace(), {"end_token_ids": [], "drawing": sampler.Drawing(0)}
    decoder = direct.trainable_decoder(model, space.products)
    (reply,) = sampler.sample(decoder, [[5, 6, 7]], max_new_tokens=4, **greedy)
    prompts = [[5, 6, 7], [5, 6, 7, *reply.tokens, 8]]
    tape = space.blank_tape(decoder, prompts, new_tokens=64)
    samples = sampler.sample(decoder, prompts, max_new_tokens=4, tape=tape, **greedy)
    space.note(prompts, samples, decoder, None, has_turns=False)
    rollouts = {row: Rollout(prompts[row] + samples[row].tokens, 4, 0) for row in (0, 1)}

    def gradients(sampled):
        scores = direct.DirectScorer(decoder, 1.0, space, sampled).score(rollouts)
        return torch.autograd.grad(sum(s[:, 0].sum() for s in scores.values()), decoder.weights)

    kept, afresh = gradients(space.samples(decoder, None)), gradients({})
    torch.testing.assert_close(kept, afresh, atol=1e-4, rtol=1e-4)


def test_without_room_for_a_tape_each_pack_is_read_again(both_on_real_samples, monkeypatch):
    monkeypatch.setattr(workspace, "longest_tape", lambda _: 1000)
    assert both_on_real_samples()[2] == 6  # three mixed groups, in each of two steps


@pytest.mark.parametrize(
    "settings",
    [
        {"beta": 0.1},
        {"num_iterations": 2},
        {"gradient_accumulation_steps": 2, "steps_per_generation": 4},
        {"gradient_accumulation_steps": 4, "steps_per_generation": 2},
        {"mask_truncated_completions": True},
        {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 1},
        {"lora": {"target_modules": ["v_proj", "up_proj"]}},
    ],
    ids=str,
)
def test_what_the_sampler_kept_is_used_only_while_it_holds(both_on_real_samples, settings):
    both_on_real_samples(**settings)


def test_evaluation_metrics_are_trls(tiny, tmp_path):
    ours, theirs = (
        build(kind, *small_model("llama", tiny), tmp_path).evaluate()
        for kind in (FastGRPOTrainer, GRPOTrainer)
    )
    for name in ("eval_loss", "eval_reward", "eval_entropy"):
        assert ours[name] == pytest.approx(theirs[name], rel=1e-4, abs=1e-6)


@pytest.mark.slow
def test_two_processes(tiny, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [*launch, "--local-addr=127.0.0.1", "-m", "tests.training.two_ranks", tiny, tmp_path]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.count("agree") == 2
