"""The ways of training Granite on WikiSQL that can be compared at equal time.

Each takes a profile and a clock, and trains until the clock runs out. All of them sample and score
through the fast path, so none wins by having quicker code.
"""

import random
import tempfile
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from math import inf
from pathlib import Path
from time import process_time
from typing import Any

import torch
from peft import get_peft_model
from torch.nn import functional as F
from transformers import PrinterCallback, TrainerCallback

from course_utils.fast.direct import DirectScorer, trainable_decoder
from course_utils.fast.sampler import Drawing
from course_utils.fast.scoring import Rollout, Scorer
from course_utils.fast.workspace import Workspace
from course_utils.models import end_token_ids, load_policy
from course_utils.models.sampler import Sampler
from course_utils.profiles import Profile
from course_utils.tasks.recipe import Recipe
from course_utils.training import lora_config
from course_utils.training.builder import build_trainer

EXAMPLES_IN_A_STEP = 8
# Small rounds keep the rivals' samples fresh, and give them about as many updates as GRPO makes.
QUESTIONS_IN_A_ROUND, GROUPS_IN_A_STEP = 32, 4

Row = dict[str, Any]
Tokens = list[int]
Log = list[dict[str, float]]


class Clock:
    """Counts processor time, and calls `finish` with the model once the `minutes` are used up."""

    def __init__(self, minutes: float, finish: Callable[[Any], None]) -> None:
        self.minutes, self._finish, self.has_run_out = minutes, finish, False
        self.start()

    def start(self) -> None:
        self._started = process_time()

    @property
    def used(self) -> float:
        return (process_time() - self._started) / 60

    def set_rate(self, optimizer: Any, settings: Any, done: int, in_all: float = inf) -> None:
        """Warm the rate up, and lower it to zero at the end of the time or of the steps."""
        rising = min(1, (done + 1) / (settings.warmup_steps + 1))
        falling = max(0, 1 - max(self.used / self.minutes, done / in_all))
        for group in optimizer.param_groups:
            group["lr"] = settings.learning_rate * rising * falling

    def after_step(self, model: Any, is_last: bool = False) -> None:
        if not self.has_run_out and (is_last or self.used >= self.minutes):
            self.has_run_out = True
            self._finish(model)


class _Timed(TrainerCallback):
    def __init__(self, clock: Clock, log: Log) -> None:
        self.clock, self.log = clock, log

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.clock.start()

    def on_pre_optimizer_step(self, args: Any, *_: Any, optimizer: Any, **__: Any) -> None:
        self.clock.set_rate(optimizer, args, len(self.log))

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, model: Any, **_: Any) -> None:
        if "reward" in logs:
            kept = {name: logs[name] for name in ("reward", "entropy", "frac_reward_zero_std")}
            self.log.append({"minutes": self.clock.used, **kept})
            print(state.global_step, {k: round(v, 3) for k, v in self.log[-1].items()}, flush=True)
            self.clock.after_step(model)
            control.should_training_stop = self.clock.has_run_out


def grpo(profile: Profile, clock: Clock) -> Log:
    profile = profile.replace(max_steps=100_000, grpo={"save_strategy": "no"})
    log: Log = []
    with tempfile.TemporaryDirectory() as folder:
        recipe = Recipe.of(profile)
        trainer = build_trainer(recipe, recipe.task.load("train"), [], Path(folder))
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_Timed(clock, log))
        trainer.train()
    return log


def rloo(profile: Profile, clock: Clock) -> Log:
    """RLOO's gradient is GRPO's with no division by the deviation or by the reply's length.

    What is left is a constant factor, which Adam cancels. So RLOO can use the fast trainer too.
    """
    return grpo(profile.replace(grpo={"scale_rewards": "none", "loss_type": "dr_grpo"}), clock)


class _Learner:
    """The published model with a new adapter, for the methods that have a loop of their own."""

    def __init__(self, profile: Profile, clock: Clock) -> None:
        torch.manual_seed(profile.seed)
        base, self.tokenizer = load_policy(profile)
        self.model = get_peft_model(base, lora_config(profile)).eval()
        self.profile, self.clock, self.log = profile, clock, Log()
        self.random = random.Random(profile.seed)
        self.task = Recipe.of(profile).task
        self.rows = self.task.load("train")
        self.random.shuffle(self.rows)
        self.ends = end_token_ids(self.model, self.tokenizer)
        self._weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.AdamW(self._weights, weight_decay=0, fused=True)
        self._space = Workspace()
        clock.start()

    def prompt_of(self, row: Row) -> Tokens:
        chat = self.tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)
        return chat["input_ids"]

    def rounds(self) -> Iterator[list[tuple[Tokens, list, list]]]:
        """For each question of a round: its prompt, and its different right and wrong samples."""
        rows, size = cycle(self.rows), self.profile.num_generations
        drawing = Drawing(self.profile.temperature, self.profile.top_k)
        limits = (self.ends, self.profile.max_new_tokens)
        while not self.clock.has_run_out:
            groups = []
            sampler = Sampler(
                self.model, self.tokenizer, *limits, drawing, products=self._space.products
            )
            with sampler:
                for _ in range(QUESTIONS_IN_A_ROUND // 16):
                    asked = list(islice(rows, 16))
                    prompts = [self.prompt_of(row) for row in asked]
                    samples = sampler.complete([p for p in prompts for _ in range(size)])
                    for number, (row, prompt) in enumerate(zip(asked, prompts, strict=True)):
                        group = samples[number * size : (number + 1) * size]
                        groups.append((prompt, *self._right_and_wrong(row, group)))
            yield groups
            self.clock.after_step(self.model)

    def _right_and_wrong(self, row: Row, group: list[Any]) -> tuple[list, list]:
        right, wrong = [], []
        for each in {tuple(each.tokens): each for each in group}.values():
            text = self.tokenizer.decode(each.tokens, skip_special_tokens=True)
            is_right = each.tokens[-1] in self.ends and self.task.check(text, row)
            (right if is_right else wrong).append(each)
        return right, wrong

    def log_probs(self, replies: list[tuple[Tokens, Tokens]], temperature: float = 1.0) -> list:
        """Each token's log-probability, for each pair of a prompt and a reply."""
        rollouts = {n: Rollout(p + reply, len(reply), 0) for n, (p, reply) in enumerate(replies)}
        decoder = trainable_decoder(self.model, self._space.products)
        if decoder:
            scores = DirectScorer(decoder, temperature, self._space).score(rollouts)
        else:
            scores = Scorer(self.model, temperature, entropy_has_gradient=False).score(rollouts)
        return [scores[number][:, 0] for number in rollouts]

    def in_steps(self, examples: list[Any], size: int) -> Iterator[list[Any]]:
        examples = self.random.sample(examples, len(examples))
        for start in range(0, len(examples), size):
            if not self.clock.has_run_out:
                yield examples[start : start + size]

    def step(self, loss: torch.Tensor, steps_in_all: float = inf) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._weights, self.profile.max_grad_norm)
        self.clock.set_rate(self._optimizer, self.profile, len(self.log), steps_in_all)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.log.append({"minutes": self.clock.used, "loss": loss.item()})
        print(len(self.log), {k: round(v, 3) for k, v in self.log[-1].items()}, flush=True)
        self.clock.after_step(self.model, is_last=len(self.log) >= steps_in_all)


def fine_tuning(profile: Profile, clock: Clock) -> Log:
    """Copy `warm_examples` of the reference queries, for `num_epochs` or until the time is up."""
    learner = _Learner(profile, clock)
    examples = []
    for row in learner.rows[: profile.warm_examples]:
        query = learner.tokenizer.encode(learner.task.demonstration(row), add_special_tokens=False)
        examples.append((learner.prompt_of(row), [*query, learner.ends[-1]]))
    steps_in_all = profile.num_epochs * len(examples) / EXAMPLES_IN_A_STEP
    clock.start()
    while not clock.has_run_out:
        for batch in learner.in_steps(examples, EXAMPLES_IN_A_STEP):
            learner.step(-torch.cat(learner.log_probs(batch)).mean(), steps_in_all)
    return learner.log


def rejection_sampling(profile: Profile, clock: Clock) -> Log:
    """In each round, sample from the model as it is now, and fine-tune it on its right replies.

    A question that it always gets right is left out, as GRPO leaves out a tied group.
    """
    learner = _Learner(profile, clock)
    for groups in learner.rounds():
        kept = [(prompt, right) for prompt, right, wrong in groups if right and wrong]
        for batch in learner.in_steps(kept, GROUPS_IN_A_STEP):
            replies = [(prompt, each.tokens) for prompt, right in batch for each in right]
            learner.step(-torch.cat(learner.log_probs(replies)).mean())
    return learner.log


def dpo(profile: Profile, clock: Clock, beta: float = 0.1, copying_weight: float = 1) -> Log:
    """Iterated DPO: a round's pairs come from the model as it is, which is also the reference.

    The loss adds fine-tuning's on the chosen replies, as in Pang et al. (2024), arXiv:2404.19733.
    """
    learner = _Learner(profile, clock)
    for groups in learner.rounds():
        pairs = [(prompt, right[0], wrong[0]) for prompt, right, wrong in groups if right and wrong]
        for batch in learner.in_steps(pairs, GROUPS_IN_A_STEP):
            samples = [(prompt, each) for prompt, *pair in batch for each in pair]
            replies = [(prompt, each.tokens) for prompt, each in samples]
            log_probs = learner.log_probs(replies, profile.temperature)
            now = [each.sum() for each in log_probs]
            at_first = [sum(log_prob for log_prob, _ in each.scores) for _, each in samples]
            chosen, rejected = (torch.stack(now).cpu() - torch.tensor(at_first)).view(-1, 2).T
            preferring = -F.logsigmoid(beta * (chosen - rejected)).mean()
            copying = -torch.stack([each.mean() for each in log_probs[::2]]).mean()
            learner.step(preferring + copying_weight * copying)
    return learner.log
