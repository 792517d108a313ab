"""SigLIP's layers with 8-bit products, run by ONNX Runtime. XLA's are no faster than float32.

Each output has its own scale. A few channels are far larger than the rest, so both factors are
first mixed by a Hadamard matrix, which leaves their product as it was (QuaRot, Ashkboos et al.,
2024).
"""

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from dgcn_jax.pretrained.weights import Checkpoint

Patches = Float[np.ndarray, "tokens width"]
MIXED_CHANNELS = 32
CACHED_PATCHES = 256
"""So many go through an MLP at a time, which keeps its hidden values in the CPU's cache."""
LARGEST_WEIGHT = 63
"""Without VNNI, a CPU sums pairs of products in 16 bits, which larger weights overflow."""
_ORT, _BUILDERS = "com.microsoft", 4
_LOADED: dict[Path, list[Callable[[Patches], Patches]]] = {}
"""By folder. JAX's caches keep every network that it has run, so these are made only once."""


def can_run() -> bool:
    installed = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    return installed and jax.default_backend() == "cpu"


@functools.cache
def _share_memory() -> None:
    """Each part of a layer is a session, and would otherwise keep scratch memory of its own."""
    import onnxruntime as ort

    kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    place = ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(place, ort.OrtArenaCfg({}))


class _Graph:
    """Values are named by strings, and arrays become constants."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def __call__(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        import onnx

        name = f"{operator}{len(self._nodes)}"
        names = [x if isinstance(x, str) else f"{name}.{n}" for n, x in enumerate(inputs)]
        self._constants += [
            onnx.numpy_helper.from_array(x, own)
            for x, own in zip(inputs, names, strict=True)
            if not isinstance(x, str)
        ]
        self._nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def linear(self, x: str, *names: str, by_token: bool = False) -> list[str]:
        """Several layers of one input. Where some tokens are far larger, each needs its scale."""
        kernels = [self._checkpoint[f"{name}.weight"] for name in names]
        size = math.gcd(width := kernels[0].shape[1], MIXED_CHANNELS)
        shared_bits = np.bitwise_count(np.arange(size)[:, None] & np.arange(size))
        mix = (np.where(shared_bits % 2, -1, 1) / size**0.5).astype(np.float32)
        blocks = self("MatMul", self("Reshape", x, np.array([0, -1, size])), mix)
        x, outputs = self("Reshape", blocks, np.array([0, -1, width])), []
        if by_token:
            largest = self("ReduceMax", self("Abs", x), np.array([-1]))
            largest = self("Max", largest, np.array(1e-9, np.float32))
            x = self("Div", x, largest)
        for name, kernel in zip(names, kernels, strict=True):
            kernel = (kernel.reshape(-1, size) @ mix).reshape(-1, width)
            step = np.maximum(np.abs(kernel).max(axis=1) / LARGEST_WEIGHT, 1e-12)
            kernel /= step[:, None]
            weights = np.rint(kernel, out=kernel).astype(np.int8).T, step, np.zeros((), np.int8)
            bias = self._checkpoint[f"{name}.bias"]
            if by_token:
                product = self("DynamicQuantizeMatMul", x, *weights, domain=_ORT)
                outputs.append(self("Add", self("Mul", product, largest), bias))
            else:
                outputs.append(self("DynamicQuantizeMatMul", x, *weights, bias, domain=_ORT))
        return outputs

    def norm(self, x: str, name: str, epsilon: float) -> str:
        weights = (self._checkpoint[f"{name}.{part}"] for part in ("weight", "bias"))
        return self("LayerNormalization", x, *weights, epsilon=epsilon)

    def function(self, *ends: str) -> Callable[..., Patches]:
        """From the values that `ends` name, to the last of them."""
        import onnxruntime
        from onnx import TensorProto, helper

        onnxruntime.disable_telemetry_events()  # The caller may have imported it before us.
        *inputs, output = (helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in ends)
        graph = helper.make_graph(self._nodes, "layers", inputs, [output], self._constants)
        versions = [helper.make_opsetid("", 18), helper.make_opsetid(_ORT, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=9)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.use_env_allocators", "1")
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)

        def run(*values: Patches) -> Patches:
            given = {name: x[None] for name, x in zip(ends[:-1], values, strict=True)}
            return session.run(None, given)[0][0]

        return run


def _layer(
    checkpoint: Checkpoint, name: str, heads: int, epsilon: float
) -> Callable[[Patches], Patches]:
    graph = _Graph(checkpoint)
    parts = (f"{name}.self_attn.{part}_proj" for part in "qkv")
    heard = graph.linear(graph.norm("x", f"{name}.layer_norm1", epsilon), *parts)
    attend = graph.function("x", graph("MultiHeadAttention", *heard, num_heads=heads, domain=_ORT))

    graph = _Graph(checkpoint)
    x = graph("Add", "x", *graph.linear("attended", f"{name}.self_attn.out_proj"))
    wide = graph.linear(graph.norm(x, f"{name}.layer_norm2", epsilon), f"{name}.mlp.fc1")
    narrow = graph.linear(graph("FastGelu", *wide, domain=_ORT), f"{name}.mlp.fc2", by_token=True)
    finish = graph.function("x", "attended", graph("Add", x, *narrow))

    def layer(x: Patches) -> Patches:
        parts = (np.array_split(one, math.ceil(len(x) / CACHED_PATCHES)) for one in (x, attend(x)))
        return np.concatenate(list(map(finish, *parts)))

    return layer


def eight_bit_layers(
    checkpoint: Checkpoint, names: Sequence[str], heads: int, epsilon: float
) -> Callable[[Array], np.ndarray]:
    """From and to [photos, patches, width]. It takes one core, so give each a photo."""
    if checkpoint.folder not in _LOADED:
        _share_memory()
        with ThreadPoolExecutor(_BUILDERS) as pool:
            built = pool.map(lambda name: _layer(checkpoint, name, heads, epsilon), names)
            _LOADED[checkpoint.folder] = list(built)
    layers = _LOADED[checkpoint.folder]

    def run(x: Patches) -> Patches:
        return functools.reduce(lambda x, layer: layer(x), layers, x)

    return lambda photos: np.stack(list(map(run, np.asarray(photos))))
