"""Whether this machine has instructions for bfloat16. Without them, it is slower than float32."""

import re
from pathlib import Path

import jax


def on_accelerator() -> bool:
    device = jax.local_devices()[0]
    capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
    return device.platform == "tpu" or (capability.isdigit() and int(capability) >= 8)


def on_device(flags: Path = Path("/proc/cpuinfo")) -> bool:
    """A CPU's count too. They pay in large products only."""
    if jax.default_backend() != "cpu":
        return on_accelerator()
    return flags.exists() and bool(re.search(r"\b(avx512|amx)_bf16\b", flags.read_text()))
