"""SmolVLM in `transformers` and PEFT, with our search and recipe.

A photo is one tile, its beams share one pass over the prompt, its captions share one row, and
only targets get logits. Ids are ours at both ends.
"""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import peft
import torch
import transformers
from PIL import Image

from benchmarks.peer_forms import Form, in_form
from dgcn_jax.config.schema import Config, DecodeConfig
from dgcn_jax.decoding.generator import LARGE_HORIZON
from dgcn_jax.decoding.prose import full_stops
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.smolvlm.family import PROMPT
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.pretrained.weights import checkpoint_of
from dgcn_jax.types import END, PAD, UNKNOWN, PackedCaptions

Example = tuple[PackedCaptions, torch.Tensor]
"""Captions, and the visual tokens of their photos. Rows past the last photo are left out."""
MATRICES = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]


def _can_improve(**search: Any) -> torch.Tensor:
    """Our rule for stopping. Its own would wait for a finished caption from each beam."""
    longest = search["cur_len"] - search["decoder_prompt_len"] + LARGE_HORIZON
    bound = search["running_beam_scores"][:, :1] / longest ** search["length_penalty"]
    return search["is_early_stop_heuristic_unsatisfied"] & (bound > search["beam_scores"][:, :1])


class PretrainedPeer:
    """It is made in float32. Each `with_` gives a copy that has one part in another form."""

    def __init__(self, model: PretrainedModel, device: str) -> None:
        self._side, self._device = model.base.input_size, device
        self._tokenizer = cast(SmolTokenizer, model.tokenizer)
        published = transformers.AutoModelForImageTextToText.from_pretrained(
            checkpoint_of(model.base).folder, dtype=torch.float32
        ).to(device)
        self._tower = torch.nn.ModuleList([published.model.vision_model, published.model.connector])
        with torch.device("meta"):  # A plain language model, whose `generate` takes a cache.
            self._language = transformers.LlamaForCausalLM(published.config.text_config).eval()
        self._language.model, self._language.lm_head = published.model.text_model, published.lm_head
        self._language._check_early_stop_heuristic = _can_improve
        self._rows = torch.tensor(self._tokenizer.checkpoint_ids, device=device)
        self._before, self._after = (self._rows[ids] for ids in self._tokenizer.prompt(PROMPT))
        self._full_stops = self._rows[: len(self._tokenizer)][full_stops(self._tokenizer)].tolist()
        self._our_id = {row: n for n, row in enumerate(self._rows.tolist()) if n > UNKNOWN}
        self._lora: Any = None

    def with_tower(self, form: Form) -> Self:
        other = copy.copy(self)
        other._tower = in_form(self._tower, form)
        for layer in other._tower[0].encoder.layers if form.compiled else ():
            layer.compile(dynamic=False)
        return other

    def with_language(self, form: Form) -> Self:
        """Attention is not compiled, since its cache would have each layer compiled anew."""
        other = copy.copy(self)
        other._language = in_form(self._language, form)
        for layer in other._language.model.layers if form.compiled else ():
            for part in (layer.input_layernorm, layer.post_attention_layernorm, layer.mlp):
                part.compile(dynamic=True)
        return other

    def with_lora(self, form: Form, rank: int) -> Self:
        other = self.with_language(form._replace(compiled=False))
        settings = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=MATRICES)
        other._lora = peft.get_peft_model(other._language, settings)
        for layer in other._language.model.layers if form.compiled else ():
            layer.compile(dynamic=True)
        return other

    def merge_lora(self) -> None:
        self._lora.merge_and_unload(safe_merge=True)  # Else it would add to shared weights.

    @torch.no_grad()
    def visual_tokens(self, photos: Sequence[Path]) -> torch.Tensor:
        size, (tower, connector) = (self._side, self._side), self._tower

        def tile(path: Path) -> np.ndarray:
            with Image.open(path) as photo:
                photo.draft("RGB", size)
                return np.asarray(photo.convert("RGB").resize(size, Image.Resampling.LANCZOS))

        with ThreadPoolExecutor() as threads:
            pixels = torch.tensor(np.stack(list(threads.map(tile, photos))), device=self._device)
        pixels = (pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(tower.dtype)
        parts = pixels.split(1 if self._device == "cpu" else 64)  # One fits a CPU's cache.
        return torch.cat([connector(tower(x).last_hidden_state) for x in parts]).cpu()

    def _prompt(self, tokens: torch.Tensor) -> torch.Tensor:
        """All but its last token."""
        embed = self._language.model.embed_tokens
        before, after = (
            embed(x).expand(len(tokens), -1, -1) for x in (self._before, self._after[:-1])
        )
        return torch.cat([before, tokens.to(before), after], dim=1)

    @torch.no_grad()
    def search(
        self, tokens: torch.Tensor, search: DecodeConfig, most: int, least: int = 0
    ) -> list[str]:
        """It is held to one sentence where ours is, and has no other rule."""
        prompt = self._prompt(tokens)
        cache = self._language.model(inputs_embeds=prompt, use_cache=True).past_key_values
        beams = {}
        if search.beam > 1:
            beams = {"num_beams": search.beam, "length_penalty": search.length_penalty}
            cache.batch_repeat_interleave(search.beam)
        given = self._after[-1].expand(len(prompt), prompt.shape[1] + 1)
        written = self._language.generate(
            given,
            attention_mask=torch.ones_like(given),
            cache=cache,
            use_cache=True,
            max_new_tokens=most,
            min_new_tokens=least,
            eos_token_id=[int(self._rows[END]), *self._full_stops * search.plain_sentence],
            pad_token_id=int(self._rows[PAD]),
            **beams,
        )
        rows, ours = written[:, given.shape[1] :].tolist(), self._our_id
        found = (np.array([ours[x] for x in row if x in ours], int) for row in rows)
        return list(map(self._tokenizer.text, found))

    def logits(
        self, text: PackedCaptions, tokens: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One row for each target, and then the targets."""
        width = int((np.asarray(text.targets)[: len(tokens)] != PAD).sum(axis=1).max())
        inputs, targets, caption, position = (
            torch.tensor(np.asarray(x)[: len(tokens), :width], device=self._device).long()
            for x in text
        )
        prompt, model = self._prompt(tokens), self._language.model
        length, dtype = prompt.shape[1], prompt.dtype
        words = model.embed_tokens(torch.where(position == 0, self._after[-1], self._rows[inputs]))
        places = torch.arange(length, device=self._device).expand(len(tokens), -1)
        owner = torch.nn.functional.pad(caption, (length, 0), value=-1)
        visible = ((owner[:, None] < 0) | (owner[:, None] == owner[:, :, None])).tril()
        # Eager attention takes only a mask that is added.
        offsets = torch.where(visible, 0, torch.finfo(dtype).min).to(dtype)
        with torch.autocast(self._device, dtype, dtype != torch.float32 and self._lora is not None):
            hidden = model(
                inputs_embeds=torch.cat([prompt, words], dim=1),
                attention_mask=offsets[:, None],
                position_ids=torch.cat([places, length + position], dim=1),
                use_cache=False,
            ).last_hidden_state[:, length:]
            logits = self._language.lm_head(hidden[targets != PAD]).float()
        return logits, self._rows[targets[targets != PAD]]

    def train(self, batches: Sequence[Example], config: Config, rates: Sequence[float]) -> None:
        """Each call starts from new LoRA weights."""
        torch.manual_seed(config.seed)
        for module in self._lora.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.reset_lora_parameters("default", True)
        weights = [one for one in self._lora.parameters() if one.requires_grad]
        optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.98), weight_decay=0, fused=True)
        smoothing = config.train.label_smoothing
        for batch, rate in zip(batches, rates, strict=False):
            optimiser.param_groups[0]["lr"] = rate
            logits, targets = self.logits(*batch)
            torch.nn.functional.cross_entropy(logits, targets, label_smoothing=smoothing).backward()
            torch.nn.utils.clip_grad_norm_(weights, config.train.clip_norm)
            optimiser.step()
            optimiser.zero_grad()
        weights[0].sum().item()  # Waits for a GPU.
