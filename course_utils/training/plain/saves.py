"""What the plain loop logs and saves."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from course_utils._console import in_notebook, notify
from course_utils._files import (
    append_json_lines,
    digest,
    is_occupied,
    require_free,
    whole_file,
    whole_folder,
    write_json_lines,
)
from course_utils.data import Row
from course_utils.errors import CourseError
from course_utils.runs.folder import FINAL_MODEL, METRICS, namesakes
from course_utils.training.plain.settings import LoopSettings

_STATE = "resume-{}.pt"  # named by a digest of the run, so that only the same run finds it


def batch_metrics(
    names: Iterable[str],
    scores: Tensor,
    rewards: Tensor,
    advantages: Tensor,
    mask: Tensor,
    size: int,
) -> dict[str, Any]:
    """Under TRL's names, so that the same figures and `diagnose` read them."""
    means = zip(names, scores.nanmean(0).tolist(), strict=True)
    logged = {"reward": rewards.nanmean().item()} | {f"rewards/{n}/mean": m for n, m in means}
    return {
        **{name: None if math.isnan(mean) else mean for name, mean in logged.items()},
        "frac_reward_zero_std": (advantages.view(-1, size) == 0).all(-1).float().mean().item(),
        "completions/mean_length": mask.sum(-1).float().mean().item(),
    }


def _generators(device: torch.device) -> list[Any]:
    return [torch] if device.type == "cpu" else [torch, torch.get_device_module(device)]


class Keeper:
    """Holds the log. Given a folder, it also writes the log, checkpoints and the final model."""

    def __init__(self, output_dir: str | Path | None, settings: LoopSettings, resume: bool) -> None:
        self.history: list[dict[str, float]] = []
        self._settings, self._resume = settings, resume
        self._folder = None if output_dir is None else Path(output_dir).expanduser()
        if resume and not self._folder:
            raise CourseError("resume=True needs the output_dir of the run.")
        if self._folder and not (resume and any(self._folder.glob(_STATE.format("*")))):
            require_free(self._folder, called="output_dir")

    def begin(self, model: Any, optimizer: Any, rows: list[Row], rewards: Iterable[str]) -> int:
        """The number of steps that are done already. It puts their weights into the model."""
        self._optimizer, self._weights = optimizer, optimizer.param_groups[0]["params"]
        shapes = [weight.shape for weight in self._weights]
        run = [asdict(self._settings), rows, list(rewards), model.name_or_path, shapes]
        self._state_name = _STATE.format(digest(run))
        if not (self._resume and (folder := self._folder)):
            return 0
        # Each time that a notebook is run, `new_run_folder` gives it an empty folder.
        places = namesakes(folder) if in_notebook() and not folder.exists() else [folder]
        if (stopped := next((p for p in places if (p / self._state_name).exists()), None)) is None:
            if is_occupied(folder):
                raise CourseError(f"The run in {folder} had other settings, prompts or rewards.")
            return 0
        return self._restore(stopped.rename(folder), model.device)

    def _restore(self, folder: Path, device: torch.device) -> int:
        state = torch.load(folder / self._state_name, map_location="cpu")
        for weight, saved in zip(self._weights, state["weights"], strict=True):
            weight.data.copy_(saved)
        self._optimizer.load_state_dict(state["optimizer"])
        for generator, saved in zip(_generators(device), state["random"], strict=False):
            generator.set_rng_state(saved)
        self.history = state["history"]
        write_json_lines(folder / METRICS, self.history)
        notify(f"Resuming from step {len(self.history)}.")
        return len(self.history)

    def _save_state(self, path: Path, device: torch.device) -> None:
        state = {
            "weights": [weight.data for weight in self._weights],
            "optimizer": self._optimizer.state_dict(),
            "random": [generator.get_rng_state() for generator in _generators(device)],
            "history": self.history,
        }
        with whole_file(path) as draft:
            torch.save(state, draft)

    def keep(self, entry: dict[str, float], model: Any, tokenizer: Any) -> None:
        self.history.append(entry)
        if self._folder is None:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        append_json_lines(self._folder / METRICS, [entry])
        step, settings, state = entry["step"], self._settings, self._folder / self._state_name
        is_last = step == settings.max_steps
        if is_last or step % settings.save_steps == 0:
            name = FINAL_MODEL if is_last else f"checkpoint-{step}"
            with whole_folder(self._folder / name, replace=self._resume) as draft:
                model.save_pretrained(draft)  # a PEFT model saves its adapter alone
                tokenizer.save_pretrained(draft)
            if is_last:
                state.unlink(missing_ok=True)
            elif step % settings.num_iterations == 0:  # a batch that is in use is not saved
                self._save_state(state, model.device)
