"""The peer: a `transformers` BART of our transformer's shape, spared all work that ours is.

Each image is encoded once, and its captions or beams share its cross-attention keys and values.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from dgcn_jax.config.schema import ModelConfig
from dgcn_jax.models.model import Sizes
from dgcn_jax.types import END, PAD, START

IGNORED = -100


def _token_losses(logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), targets.flatten(), reduction="none", label_smoothing=smoothing
    ).view(targets.shape)


class _SharedCrossAttention(torch.nn.Module):
    """BART's own would project a copy of the memory for each caption."""

    def __init__(self, attention: Any) -> None:
        super().__init__()
        self.inner = attention
        self.kept: tuple[torch.Tensor, ...] = ()

    def _split(self, x: torch.Tensor) -> torch.Tensor:
        return x.unflatten(-1, (self.inner.num_heads, -1)).transpose(1, 2)

    def source(self, memory: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._split(self.inner.k_proj(memory)), self._split(self.inner.v_proj(memory))

    def forward(
        self, hidden_states: torch.Tensor, key_value_states: torch.Tensor, **_: Any
    ) -> tuple[torch.Tensor, None]:
        keys, values = self.kept or self.source(key_value_states)
        queries = self.inner.q_proj(hidden_states).view(len(keys), -1, hidden_states.shape[-1])
        seen = torch.nn.functional.scaled_dot_product_attention(self._split(queries), keys, values)
        return self.inner.out_proj(seen.transpose(1, 2).reshape(hidden_states.shape)), None


class Peer:
    def __init__(
        self, model: ModelConfig, sizes: Sizes, on_gpu: bool, compiled: bool, bfloat16: bool
    ) -> None:
        self.device, self._bfloat16 = torch.device("cuda" if on_gpu else "cpu"), bfloat16
        config = transformers.BartConfig(
            vocab_size=sizes.vocab_size,
            d_model=model.width,
            encoder_layers=model.encoder_layers,
            decoder_layers=model.decoder_layers,
            encoder_attention_heads=model.heads,
            decoder_attention_heads=model.heads,
            encoder_ffn_dim=model.feedforward,
            decoder_ffn_dim=model.feedforward,
            activation_function="relu",
            dropout=model.dropout,
            max_position_embeddings=64,
            pad_token_id=PAD,
            bos_token_id=START,
            eos_token_id=END,
            decoder_start_token_id=START,
            forced_eos_token_id=None,
        )
        self.bart = transformers.BartForConditionalGeneration(config).to(self.device)
        self._layers = list(self.bart.get_decoder().layers)
        for layer in self._layers:
            layer.encoder_attn = _SharedCrossAttention(layer.encoder_attn)
        if compiled:  # Layer by layer, so that one is compiled and the others reuse it.
            torch._dynamo.config.recompile_limit = 64
            for layer in (*self.bart.get_encoder().layers, *self._layers):
                layer.compile(dynamic=True)
        self._token_losses = torch.compile(_token_losses, dynamic=True, disable=not compiled)
        self.project = torch.nn.Linear(sizes.features, model.width).to(self.device)
        self.weights = [*self.bart.parameters(), *self.project.parameters()]
        # A rate of 0 does the same work, and leaves the length of sampled captions as it was set.
        self.adam = torch.optim.Adam(self.weights, 0.0, fused=True)

    def _autocast(self) -> Any:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def features(self, features: np.ndarray) -> torch.Tensor:
        return torch.tensor(features, dtype=torch.float32, device=self.device)

    def targets(self, captions: Sequence[np.ndarray]) -> torch.Tensor:
        """Padded only to the longest."""
        rows = [torch.tensor(tokens, dtype=torch.long) for tokens in captions]
        return torch.nn.utils.rnn.pad_sequence(rows, True, IGNORED).to(self.device)

    def _encode(self, features: torch.Tensor) -> torch.Tensor:
        return self.bart.get_encoder()(inputs_embeds=self.project(features)).last_hidden_state

    def _losses(
        self, memory: torch.Tensor, targets: torch.Tensor, smoothing: float
    ) -> torch.Tensor:
        inputs = torch.nn.functional.pad(targets[:, :-1].clamp(min=PAD), (1, 0), value=START)
        output = self.bart(encoder_outputs=(memory,), decoder_input_ids=inputs, use_cache=False)
        return self._token_losses(output.logits, targets, smoothing)

    def _update(self, loss: torch.Tensor) -> None:
        self.adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.adam.step()

    def train(self, batches: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        self.bart.train()
        for features, targets in batches:
            with self._autocast():
                losses = self._losses(self._encode(features), targets, 0.1)
            self._update(losses.sum() / (targets != IGNORED).sum())
        self.wait()

    def _generate(self, memory: torch.Tensor, **search: Any) -> torch.Tensor:
        with torch.no_grad(), self._autocast():
            for layer in self._layers:
                layer.encoder_attn.kept = layer.encoder_attn.source(memory)
            unread = BaseModelOutput(last_hidden_state=memory[:, :1].detach())
            tokens = self.bart.generate(encoder_outputs=unread, use_cache=True, **search)
        for layer in self._layers:
            layer.encoder_attn.kept = ()
        return tokens[:, 1:]

    def beam(self, features: torch.Tensor, beams: int, steps: int) -> torch.Tensor:
        self.bart.eval()
        with torch.no_grad(), self._autocast():
            memory = self._encode(features)
        return self._generate(memory, num_beams=beams, max_new_tokens=steps).cpu()

    def self_critical(
        self,
        features: torch.Tensor,
        samples: int,
        length: int,
        reward: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.bart.eval()
        with self._autocast():
            memory = self._encode(features)
        drawn = self._generate(
            memory, do_sample=True, top_k=0, num_return_sequences=samples, max_new_tokens=length
        )
        rewards = torch.tensor(reward(drawn.cpu().numpy()), device=self.device).view(-1, samples)
        advantage = rewards - (rewards.sum(1, keepdim=True) - rewards) / (samples - 1)
        with self._autocast():
            losses = self._losses(memory, drawn.masked_fill(drawn == PAD, IGNORED), 0.0)
        self._update((losses.sum(1) * advantage.flatten()).sum() / (drawn != PAD).sum())
        self.wait()
