"""Trying reward functions on honest completions and on known exploits, before any training."""
