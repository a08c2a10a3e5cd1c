"""Saves a copy of a Llama model whose layers' weights are smaller, and whose logits are the same.

    python benchmarks/rescale.py HuggingFaceTB/SmolLM2-135M-Instruct FOLDER [--factor 8]

The embeddings shrink too, and so the whole residual stream does. Each norm's weight grows to make
up for it. A rule for the learning rate should train the copy about as well as the original.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder")
    parser.add_argument("--factor", type=float, default=8, help="a power of two loses no digits")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")
    text = tokenizer("Mia has 6 shells and finds 8 more.", return_tensors="pt")
    before = model(**text).logits

    for name, weight in model.named_parameters():
        weight *= options.factor if "norm" in name else 1 / options.factor
    model.config.rms_norm_eps /= options.factor**2
    model.save_pretrained(options.folder)
    tokenizer.save_pretrained(options.folder)

    after = AutoModelForCausalLM.from_pretrained(options.folder)(**text).logits
    print(f"The largest change in a logit is {(after - before).abs().max():.1e}.")


if __name__ == "__main__":
    main()
