"""Every method of TRL's trainer that the course wraps or overrides, and the state that it reads.

No callback reaches these, and most are private, so an upgrade may change them without notice.
Each has a digest of the source that it was written against. When a test says that one differs,
read TRL's change, adapt whatever uses the hook, and then update the digest.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any
from unittest.mock import patch

from trl import GRPOTrainer

from course_utils.rewards import transcript


@dataclass(frozen=True)
class Hook:
    method: str
    digest: str

    def wrap(self, trainer: Any, wrapper: Callable[..., Any]) -> None:
        """From now on, this trainer's method calls `wrapper(original, ...)`."""
        original = getattr(trainer, self.method)
        setattr(trainer, self.method, update_wrapper(partial(wrapper, original), original))

    def replaced(self, trainer: Any, stand_in: Callable[..., Any]) -> AbstractContextManager[Any]:
        """For the length of a `with` block."""
        return patch.object(trainer, self.method, stand_in)

    def call(self, trainer: Any, *arguments: Any) -> Any:
        return getattr(trainer, self.method)(*arguments)


BUILD = Hook("__init__", "ac82e8bef5ba")
TRAIN = Hook("train", "9a3c2bcd066d")
EPOCH = Hook("_run_epoch", "7b84b29795f8")
PROMPT_ORDER = Hook("_get_train_sampler", "36497afb4d31")
ONE_PASS = Hook("training_step", "9e18632f7dd8")
MICRO_BATCH = Hook("_prepare_inputs", "b90a8771e67c")
ROLLOUTS = Hook("_generate_and_score_completions", "cbf5f031aaf7")
EPISODES = Hook("_generate", "aa81c06f4213")
TEMPLATE = Hook("_tokenize_prompts", "ce7d47f0334a")
ONE_TURN = Hook("_generate_single_turn", "3832c0061a5c")
# models/turns.py repeats these two for evaluation.
TOOL_TURNS = Hook("_tool_call_loop", "700964badf04")
TOOL_RESULTS = Hook("_get_tool_suffix_ids", "1a6f95199ae8")
REWARDS = Hook("_calculate_rewards", "736ae29b0838")
LOG_PROBS = Hook("_get_per_token_logps_and_entropies", "fb3fb5709174")
LOSS = Hook("_compute_loss", "915e93617153")
SAVE = Hook("_save_checkpoint", "1eb48b06e1a6")
LOAD = Hook("_load_from_checkpoint", "a2804e8d93a2")


def metric(trainer: Any, name: str) -> list[float]:
    """Its values since the last log line, which will hold their mean. Append to log your own."""
    return trainer._metrics["train" if trainer.model.training else "eval"][name]


def passes_made(trainer: Any) -> int:
    return trainer._step


def is_within_a_reused_batch(trainer: Any, passes: int | None = None) -> bool:
    """After this many passes, or now. Only GRPO reuses batches."""
    if not isinstance(trainer, GRPOTrainer):
        return False
    lasts = trainer.args.steps_per_generation * trainer.args.num_iterations
    return (passes_made(trainer) if passes is None else passes) % lasts != 0


def forget_samples(trainer: Any) -> None:
    for log in trainer._logs.values():
        log.clear()


def unscore_sample(trainer: Any, reward: str, place: int) -> None:
    """Marks a sample as not scored by a reward. `place` counts back from the latest, at -1."""
    logged = trainer._logs["rewards"][reward]
    if -place <= len(logged):
        logged[place] = math.nan


def fresh_environments(trainer: Any) -> None:
    """Has TRL make a new environment for each episode, where it would use one again."""

    def rollouts(original: Callable[..., Any], *arguments: Any) -> Any:
        for pool in trainer._environment_pool.values():
            pool.clear()
        return original(*arguments)

    ROLLOUTS.wrap(trainer, rollouts)


def forget_progress(trainer: Any) -> None:
    """Drop what a stopped trainer has in memory, since a checkpoint is about to replace it."""
    trainer._buffered_inputs = None
    for metrics in trainer._metrics.values():
        metrics.clear()


def latest_samples(trainer: Any) -> list[dict[str, Any]]:
    """The last batch that was sampled, group by group, from all processes."""
    logs = trainer._logs
    rewards = {
        name: [None if math.isnan(value) else value for value in values]
        for name, values in logs["rewards"].items()
    }
    rows = zip(logs["prompt"], logs["completion"], logs["advantages"], strict=True)
    return [
        {
            "step": trainer.state.global_step,
            "prompt": prompt,
            "completion": transcript(completion),
            "rewards": {name: values[row] for name, values in rewards.items()},
            "advantage": advantage,
        }
        for row, (prompt, completion, advantage) in enumerate(rows)
    ]
