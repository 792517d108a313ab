"""SmolVLM in `transformers` and PEFT, with our search and recipe. Its vision tower is exact.

A photo is one tile, its beams share one pass over the prompt, its captions share one row, and
only targets get logits. Ids are ours at both ends.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numpy as np
import peft
import torch
import transformers
from PIL import Image

from dgcn_jax.config.schema import Config
from dgcn_jax.decoding.generator import LARGE_HORIZON
from dgcn_jax.decoding.prose import full_stops
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.smolvlm.family import LIMIT, PROMPT, SEARCH
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.pretrained.weights import checkpoint_of
from dgcn_jax.runtime.chunks import chunks
from dgcn_jax.types import END, PAD, UNKNOWN, Batch

MATRICES = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]


def _can_improve(**search: Any) -> torch.Tensor:
    """Our rule for stopping. Its own would wait for a finished caption from each beam."""
    longest = search["cur_len"] - search["decoder_prompt_len"] + LARGE_HORIZON
    bound = search["running_beam_scores"][:, :1] / longest ** search["length_penalty"]
    return search["is_early_stop_heuristic_unsatisfied"] & (bound > search["beam_scores"][:, :1])


class PretrainedPeer:
    def __init__(
        self,
        model: PretrainedModel,
        device: str,
        compiled: bool,
        rounded: bool,
        attention: str = "sdpa",
    ) -> None:
        self._spec, self._device, self._compiled = model.base, device, compiled
        self._tokenizer = cast(SmolTokenizer, model.tokenizer)
        self._dtype = torch.bfloat16 if rounded else torch.float32
        published = transformers.AutoModelForImageTextToText.from_pretrained(
            checkpoint_of(self._spec).folder, dtype=self._dtype, attn_implementation=attention
        ).to(device)
        self._tower, self._connector = published.model.vision_model, published.model.connector
        with torch.device("meta"):  # A plain language model, whose `generate` takes a cache.
            self._language = transformers.LlamaForCausalLM(published.config.text_config)
        self._language.model, self._language.lm_head = published.model.text_model, published.lm_head
        self._rows = torch.tensor(self._tokenizer.checkpoint_ids, device=device)
        self._before, self._after = (self._rows[ids] for ids in self._tokenizer.prompt(PROMPT))
        self._language._check_early_stop_heuristic = _can_improve
        self._with_lora: Any = None
        for layer in self._tower.encoder.layers if compiled else ():
            layer.compile(dynamic=False)

    @torch.no_grad()
    def visual_tokens(self, photos: Sequence[Path]) -> torch.Tensor:
        side = self._spec.input_size

        def tile(path: Path) -> np.ndarray:
            with Image.open(path) as photo:
                photo.draft("RGB", (side, side))
                square = photo.convert("RGB").resize((side, side), Image.Resampling.LANCZOS)
                return np.asarray(square)

        with ThreadPoolExecutor() as threads:
            pixels = torch.tensor(np.stack(list(threads.map(tile, photos))), device=self._device)
        pixels = (pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(self._dtype)
        parts = pixels.split(1 if self._device == "cpu" else 64)  # One fits a CPU's cache.
        return torch.cat([self._connector(self._tower(x).last_hidden_state) for x in parts])

    def _prompt(self, tokens: torch.Tensor) -> torch.Tensor:
        """All but its last token."""
        embed = self._language.model.embed_tokens
        before, after = (
            embed(x).expand(len(tokens), -1, -1) for x in (self._before, self._after[:-1])
        )
        return torch.cat([before, tokens.to(self._device, self._dtype), after], dim=1)

    @torch.no_grad()
    def search(self, tokens: torch.Tensor) -> list[str]:
        """Without LoRA, it is held to one sentence, as ours is. It checks nothing."""
        tokenizer, prompt = self._tokenizer, self._prompt(tokens)
        rows = tokenizer.checkpoint_ids[: len(tokenizer)]
        ends = [rows[END]]
        if self._with_lora is None:
            ends += list(rows[full_stops(tokenizer)])
        cache = self._language.model(inputs_embeds=prompt, use_cache=True).past_key_values
        cache.batch_repeat_interleave(SEARCH.beam)
        given = self._after[-1].expand(len(prompt), prompt.shape[1] + 1)
        written = self._language.generate(
            given,
            attention_mask=torch.ones_like(given),
            past_key_values=cache,
            num_beams=SEARCH.beam,
            max_new_tokens=LIMIT.tokens,
            length_penalty=SEARCH.length_penalty,
            eos_token_id=list(map(int, ends)),
            pad_token_id=int(rows[PAD]),
        )
        ours = {row: n for n, row in enumerate(rows.tolist()) if n > UNKNOWN}
        found = written[:, given.shape[1] :].tolist()
        return [tokenizer.text(np.array([ours[x] for x in row if x in ours], int)) for row in found]

    def caption(self, photos: Sequence[Path], batch: int) -> list[str]:
        return [x for part in chunks(photos, batch) for x in self.search(self.visual_tokens(part))]

    def loss(self, batch: Batch, tokens: torch.Tensor) -> torch.Tensor:
        """`tokens` are the visual tokens of the batch's photos."""
        width = int((np.asarray(batch.text.targets) != PAD).sum(axis=1).max())
        inputs, targets, caption, position = (
            torch.tensor(np.asarray(x)[: len(tokens), :width], device=self._device).long()
            for x in batch.text
        )
        prompt, model = self._prompt(tokens), self._language.model
        length = prompt.shape[1]
        words = model.embed_tokens(torch.where(position == 0, self._after[-1], self._rows[inputs]))
        places = torch.arange(length, device=self._device).expand(len(tokens), -1)
        owner = torch.nn.functional.pad(caption, (length, 0), value=-1)
        visible = ((owner[:, None] < 0) | (owner[:, None] == owner[:, :, None])).tril()
        # Eager attention takes only a mask that is added.
        offsets = torch.where(visible, 0, torch.finfo(self._dtype).min).to(self._dtype)
        with torch.autocast(self._device, self._dtype, self._dtype != torch.float32):
            hidden = model(
                inputs_embeds=torch.cat([prompt, words], dim=1),
                attention_mask=offsets[:, None],
                position_ids=torch.cat([places, length + position], dim=1),
                use_cache=False,
            ).last_hidden_state[:, length:]
            logits = self._language.lm_head(hidden[targets != PAD]).float()
        return torch.nn.functional.cross_entropy(logits, self._rows[targets[targets != PAD]])

    def train(
        self,
        batches: Sequence[tuple[Batch, torch.Tensor]],
        config: Config,
        rate: Callable[[int], Any],
    ) -> None:
        """Each call starts from new LoRA weights."""
        if self._with_lora is None:
            rank = config.model.adapter_rank
            settings = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=MATRICES)
            self._with_lora = peft.get_peft_model(self._language, settings)
            for layer in self._language.model.layers if self._compiled else ():
                layer.compile(dynamic=True)
        torch.manual_seed(config.seed)
        for module in self._with_lora.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.reset_lora_parameters("default", True)
        weights = [one for one in self._with_lora.parameters() if one.requires_grad]
        optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.98), weight_decay=0, fused=True)
        for step, batch in enumerate(batches):
            optimiser.param_groups[0]["lr"] = float(rate(step))
            self.loss(*batch).backward()
            torch.nn.utils.clip_grad_norm_(weights, config.train.clip_norm)
            optimiser.step()
            optimiser.zero_grad()
        weights[0].sum().item()  # Waits for a GPU.
