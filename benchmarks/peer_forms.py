"""The forms in which PyTorch can run a pretrained network, and a short race for the fastest."""

import copy
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch.ao import quantization

from benchmarks.timing import race
from dgcn_jax.runtime import bfloat16

T = TypeVar("T")
INT8_BY_TENSOR, INT8_BY_TOKEN = "int8 by tensor", "int8 by token"
"""What shares one scale of the activations. The first is PyTorch's dynamic quantization."""
torch._dynamo.config.recompile_limit = 64  # Past it, a compiled form would run as a plain one.


class Form(NamedTuple):
    precision: str = "float32"
    attention: str = "sdpa"
    compiled: bool = False

    def __str__(self) -> str:
        return f"{self.precision}, {self.attention} attention{', compiled' * self.compiled}"


def float_precisions() -> list[str]:
    return ["float32", "bfloat16"] if bfloat16.on_device() else ["float32"]


def int8_precisions(can_compile: bool) -> list[str]:
    """On a CPU. Without VNNI, `_int_mm` is a plain loop."""
    return [INT8_BY_TENSOR, *[INT8_BY_TOKEN] * (can_compile and torch.cpu._is_vnni_supported())]


def _rounded(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = rows.float().abs().amax(dim=1, keepdim=True).clamp(min=1e-12) / 127
    return (rows / scale).round().to(torch.int8), scale


@torch.compile(dynamic=True)
def _int8_product(x: torch.Tensor, weight: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    rows, row_scale = _rounded(x)
    return (torch._int_mm(rows, weight.T) * row_scale * scale.T).to(x.dtype)


class _Int8Linear(torch.nn.Module):
    """The scheme and the kernel of torchao's int8 dynamic activations with int8 weights."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        (self.rows, self.scale), self.bias = _rounded(linear.weight), linear.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.flatten(0, -2).detach()  # A view would be compiled anew for each base's shape.
        y = _int8_product(rows, self.rows, self.scale).unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias


def in_form(network: Any, form: Form) -> Any:
    """A frozen copy, not yet compiled. It shares the weights that need no rounding."""
    names = {INT8_BY_TENSOR: "float32", INT8_BY_TOKEN: float_precisions()[-1]}
    dtype = getattr(torch, names.get(form.precision, form.precision))
    weights = {id(x): torch.nn.Parameter(x.data.to(dtype), False) for x in network.parameters()}
    network = copy.deepcopy(network, weights)
    for module in list(network.modules()):
        if hasattr(module, "config"):
            module.config._attn_implementation = form.attention
        for name, child in module.named_children():
            if form.precision == INT8_BY_TOKEN and isinstance(child, torch.nn.Linear):
                setattr(module, name, _Int8Linear(child))
    if form.precision == INT8_BY_TENSOR:
        linear = {torch.nn.Linear: quantization.per_channel_dynamic_qconfig}
        quantization.quantize_dynamic(network, linear, inplace=True)
    return network


def fastest(
    make: Callable[[Form], T],
    task: Callable[[T], object],
    precisions: Sequence[str],
    can_compile: bool,
    is_sound: Callable[[T], bool] = lambda _: True,
) -> tuple[Form, T]:
    """The precision, then the attention, then compiling: all pairings would take too long."""

    def winner(field: dict[Form, T]) -> tuple[Form, T]:
        timings = race({str(form): functools.partial(task, x) for form, x in field.items()}, 1)
        return min(field.items(), key=lambda entry: timings[str(entry[0])].seconds)

    field = {}
    for form in map(Form, precisions):
        if is_sound(one := make(form)):
            field[form] = one
        else:
            print(f"  {form}: too far from float32 to count", file=sys.stderr)
    form, best = winner(field)
    field.clear()
    eager = form._replace(attention="eager")
    form, best = winner({form: best, eager: make(eager)})
    if can_compile:
        compiled = form._replace(compiled=True)
        form, best = winner({form: best, compiled: make(compiled)})
    return form, best
