"""Bringing a stored record up to date as it is read. No other file knows what old releases wrote.

Every release so far has written format 1, but the earlier ones wrote fewer keys.
"""

from typing import Any

_LATER_KEYS: dict[str, Any] = {
    "method": "grpo",
    "code": {},
    "lineage": [],
    "started_from": {},
    "rows_digest": None,
    "trainer_digest": None,
    "reward_values": None,
    "awaits_mending": False,
    "is_hand_built": False,
    "own_rewards": None,
    "has_loose_rows_digest": False,
}


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record with every key that today's code reads."""
    record, settings = _LATER_KEYS | stored, dict(stored["settings"])
    if "code" not in stored:  # the first release
        # It tidied no text, and its runs must keep their rows and their splits.
        settings.setdefault("exact_text", True)
        # It dropped the own names of the prompt's and the answer's columns, and misread some files.
        record["has_loose_rows_digest"] = True
    if record["method"] == "warm-start" and settings.get("warm_learning_rate") is None:
        settings["warm_learning_rate"] = stored["grpo_config"]["learning_rate"]  # once a default
    return record | {"settings": settings}


def columns_once_digested(record: dict[str, Any], columns: list[str]) -> list[list[str]]:
    """List the sets of today's columns of which the record's `rows_digest` may have been made."""
    if not record["has_loose_rows_digest"]:
        return [columns]
    return [columns, columns[:-1], columns[:-2]]  # the names that it dropped come last
