"""The lessons away from the straight path: in fp16 under a GPU's profile, and with cells rerun."""

import warnings
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps

import nbformat
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from peft import get_peft_model
from traitlets.config import Config
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, TrainerCallback
from trl import GRPOTrainer
from trl.trainer.utils import pad

from course_utils.models.loader import load_base
from course_utils.profiles import load_profile
from course_utils.selfcheck.checks import fp16_on_a_cpu
from course_utils.training import LoopSettings, train, trl_hooks
from course_utils.training.plain.gradient import Experience, accumulate_gradient
from course_utils.training.plain.rollouts import Rollouts
from tests.course.checks import LESSONS

pytestmark = pytest.mark.slow
ARCHITECTURES = {
    "t4": "qwen2",
    "a100": "qwen2",
    "llama-8b-qlora": "llama",
    "tldr-3b-qlora": "qwen2",
}
# Each lesson that trains the profile's model, and the text of the first cell after that training.
TRAINING_ENDS = {0: None, 3: None, 4: None, 10: None, 12: "def one_step", 15: None}
FIELDS = ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask")
SMALL = """
base = "{base}"
model_name = "{model}"
device = "cpu"
precision = "fp16"
dataset = "builtin"
difficulty = "easy"
system_prompt = "Answer briefly."
batch_size = 4
max_new_tokens = 12
eval_max_new_tokens = 12
eval_rows = 20
"""


def small_profile(name, tiny, folder):
    """The tiny model's weights in the profile's architecture, so that some answers are right."""
    llama = AutoModelForCausalLM.from_pretrained(tiny).half()
    sizes = llama.config.to_diff_dict()
    del sizes["model_type"], sizes["architectures"]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(ARCHITECTURES[name], **sizes))
    assert not model.load_state_dict(llama.state_dict(), strict=False).unexpected_keys
    model.save_pretrained(folder / "small")
    AutoTokenizer.from_pretrained(tiny).save_pretrained(folder / "small")
    (path := folder / "small.toml").write_text(SMALL.format(base=name, model=folder / "small"))
    return path


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def flat(tensors):
    return torch.cat([tensor.detach().flatten().float() for tensor in tensors])


class Witness(TrainerCallback):
    """Sets a run's first gradient beside the plain loop's in fp32, and sees if the weights move."""

    def __init__(self, trainer, findings):
        self.parts, self.findings, self.error = [], findings, None
        self.before = flat(trained(trainer.model))
        trl_hooks.MICRO_BATCH.wrap(trainer, self.note)
        trl_hooks.REWARDS.wrap(trainer, self.untied)

    def untied(self, original, *arguments):
        """So small a model may earn nothing at a lesson's task, and would get no gradient."""
        scores = original(*arguments)
        return scores + torch.arange(len(scores))[:, None] % 3 / 10

    def note(self, original, inputs):
        self.parts.append(original(inputs))
        return self.parts[-1]

    def exact_gradient(self, model, args):
        in_4bit = getattr(model, "is_loaded_in_4bit", False)
        exact = load_base(model.name_or_path, "fp32", "cpu", in_4bit=in_4bit)
        if hasattr(model, "peft_config"):
            exact = get_peft_model(exact, deepcopy(model.peft_config["default"]))
        for ours, theirs in zip(trained(exact), trained(model), strict=True):
            ours.data, ours.grad = theirs.data.float(), torch.zeros(theirs.shape)
        parts = self.parts[-args.gradient_accumulation_steps :]
        batch = Rollouts(
            *(
                pad([row for part in parts for row in part[key]], padding_side=side)
                for key, side in zip(FIELDS, ("left", "left", "right", "right"), strict=True)
            )
        )
        seen = Experience(batch, torch.cat([part["advantages"] for part in parts]), None, None)
        accumulate_gradient(exact, seen, LoopSettings(variant="dapo", temperature=args.temperature))
        torch.nn.utils.clip_grad_norm_(trained(exact), args.max_grad_norm)
        return flat(weight.grad for weight in trained(exact))

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        if not state.global_step:
            due = self.exact_gradient(model, args)
            found = flat(weight.grad for weight in trained(model))
            self.error = ((found - due).norm() / due.norm()).item()

    def on_train_end(self, args, state, control, model, **_):
        self.findings.append((self.error, not flat(trained(model)).equal(self.before)))


@contextmanager
def held_to_fp32s_gradient(monkeypatch):
    findings, build = [], GRPOTrainer.__init__

    def watched(self, *args, **kwargs):
        build(self, *args, **kwargs)
        if self.args.fp16:
            assert self.accelerator.scaler.is_enabled()
            self.add_callback(Witness(self, findings))

    monkeypatch.setattr(GRPOTrainer, "__init__", wraps(build)(watched))
    with fp16_on_a_cpu():
        yield
    assert findings and all(error < 0.05 and has_moved for error, has_moved in findings), findings


@pytest.fixture
def run_cells(monkeypatch):
    """In this process, which saves importing the libraries again for each lesson."""
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.kernel = None  # by which the course knows a notebook

    def run(number, profile, times=1, until=None):
        def never_the_real_model(name, **changes):  # lesson 04 asks for `cpu` under any profile
            return load_profile(str(profile) if name == "cpu" else name, **changes)

        monkeypatch.setattr("course_utils.profiles.load_profile", never_the_real_model)
        for cell in nbformat.read(LESSONS[number], 4).cells:
            if until and until in cell.source:
                break
            for _ in range(times * (cell.cell_type == "code")):
                with warnings.catch_warnings():
                    warnings.filterwarnings("error", ".*(PEFT for a second time|`peft_config`)")
                    shell.run_cell(cell.source).raise_error()
            if "parameters" in cell.metadata.get("tags", []):
                shell.push({"PROFILE": str(profile), "MAX_STEPS": 2})

    yield run
    shell.reset()
    shell.cleanup()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("number", range(len(LESSONS)))
def test_every_cell_runs_twice_and_those_that_train_do_so_under_t4(
    number, run_cells, tiny, tmp_path, monkeypatch
):
    if number not in TRAINING_ENDS:
        return run_cells(number, "tiny", times=2)
    with held_to_fp32s_gradient(monkeypatch):
        run_cells(number, small_profile("t4", tiny, tmp_path), times=2)


@pytest.mark.parametrize("number", TRAINING_ENDS)
@pytest.mark.parametrize("name", ["a100", "llama-8b-qlora"])
def test_a_lesson_trains_in_fp16(name, number, run_cells, tiny, tmp_path, monkeypatch):
    with held_to_fp32s_gradient(monkeypatch):
        run_cells(number, small_profile(name, tiny, tmp_path), until=TRAINING_ENDS[number])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_profiles_own_recipe_trains_in_fp16(name, tiny, tmp_path, monkeypatch):
    with held_to_fp32s_gradient(monkeypatch):
        train(small_profile(name, tiny, tmp_path), max_steps=2)
