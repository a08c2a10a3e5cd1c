"""Speed-up: encode each picture once, and treat what comes out as tokens.

SmolVLM's encoder turns a picture into 64 vectors, which take the place of 64 `<image>` tokens. TRL
has it do so for every reply, once to sample and once more to train. But if the encoder is frozen,
the vectors never change. So each is kept, and given a token id beyond the end of the vocabulary.
What is left is an ordinary language model, to which all the other shortcuts apply.
"""

import hashlib
import re
from collections.abc import Sequence
from copy import copy
from itertools import count, islice
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import AutoModelForCausalLM

from course_utils.fast.layers import quick_layers

_MOST_BYTES = 1e9  # of kept vectors, which is about 7,000 pictures for SmolVLM-256M
ENCODER = r".*\b(vision_model|connector)\..*"  # matches the names of its layers and weights


def encoders_weights(model: Any) -> dict[str, torch.Tensor]:
    return {name: w for name, w in model.named_parameters() if re.fullmatch(ENCODER, name)}


def encoder_is_frozen(model: Any) -> bool:
    return not any(w.requires_grad or "lora_" in n for n, w in encoders_weights(model).items())


def _fingerprint(model: Any) -> list[float]:
    """A few numbers of each of the encoder's weights. Training or merging would change them."""
    sums = [weight.flatten()[:64].float().sum() for weight in encoders_weights(model).values()]
    return torch.stack(sums).tolist()


def with_picture_in_its_prompt(row: dict[str, Any]) -> dict[str, Any]:
    """Put a row's picture where TRL would. An empty `images` tells TRL that there are no more."""
    from trl.data_utils import prepare_multimodal_messages

    if row.get("image") is None:
        return row
    prompt = prepare_multimodal_messages(row["prompt"], [row["image"]])
    return row | {"prompt": prompt, "images": []}


class PictureTokens:
    """Gives a model's pictures token ids, and has a `text_model` that reads those ids.

    The text model has no weights of its own: its layers are the model's.
    """

    def __init__(self, model: Any) -> None:
        self._body, self._placeholder = model.model, model.config.image_token_id
        self.made_from = _fingerprint(model)
        self._words = model.get_input_embeddings()
        self._new_ids = count(self._words.num_embeddings)
        self._ids: dict[bytes, list[int]] = {}  # by a digest of the pixels, the last used last
        self._vectors: dict[int, torch.Tensor] = {}

        embedding, layers = copy(self._words), copy(self._body.text_model)
        embedding.forward = self._embed
        layers._modules = {**layers._modules, "embed_tokens": embedding}
        with torch.device("meta"):
            self.text_model = AutoModelForCausalLM.from_config(layers.config)
        self.text_model.model, self.text_model.generation_config = layers, model.generation_config

    def _embed(self, ids: torch.Tensor) -> torch.Tensor:
        is_picture = ids >= self._words.num_embeddings
        states = self._words(ids.masked_fill(is_picture, self._placeholder))
        if not is_picture.any():
            return states
        vectors = torch.stack([self._vectors[token] for token in ids[is_picture].tolist()])
        return states.index_put((is_picture,), vectors.to(states))

    @torch.no_grad()
    def _ids_of(self, pixels: torch.Tensor, mask: torch.Tensor) -> list[int]:
        key = hashlib.sha256(pixels.float().cpu().contiguous().numpy().data).digest()
        if (ids := self._ids.pop(key, None)) is None:
            device = self._words.weight.device
            with quick_layers(self._body.vision_model):
                encoded = self._body.get_image_features(
                    pixels[None].to(device), mask[None].to(device)
                )
            (vectors,) = encoded.pooler_output
            ids = list(islice(self._new_ids, len(vectors)))
            self._vectors.update(zip(ids, vectors.cpu(), strict=True))
        self._ids[key] = ids
        return ids

    def put_into(self, prompts: Sequence[list[int]], inputs: Any) -> list[list[int]]:
        """Put each picture's ids in place of its placeholders. `inputs` are the processor's."""
        while len(self._vectors) * self._words.weight[0].nbytes > _MOST_BYTES:
            for token in self._ids.pop(next(iter(self._ids))):
                del self._vectors[token]
        filled = []
        pictures = zip(inputs["pixel_values"], inputs["pixel_attention_mask"], strict=True)
        for prompt, (pixels, mask) in zip(prompts, pictures, strict=True):
            if self._placeholder in prompt:
                ids = iter(self._ids_of(torch.as_tensor(pixels), torch.as_tensor(mask)))
                prompt = [next(ids) if token == self._placeholder else token for token in prompt]
            filled.append(prompt)
        return filled


_kept: WeakKeyDictionary[Any, PictureTokens] = WeakKeyDictionary()


def picture_tokens(model: Any) -> PictureTokens:
    """Return the model's `PictureTokens`. They are kept for as long as its encoder is frozen."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    tokens, is_frozen = _kept.pop(base, None), encoder_is_frozen(base)
    if not (tokens and is_frozen and tokens.made_from == _fingerprint(base)):
        tokens = PictureTokens(base)
    if is_frozen:
        _kept[base] = tokens
    text_model = tokens.text_model
    text_model.lm_head, text_model.training = base.lm_head, model.training
    text_model.peft_config = getattr(model, "peft_config", {})
    return tokens
