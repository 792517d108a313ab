import os
import subprocess
import sys

from dgcn_jax.runtime.process import OPT_OUTS

GUARD = """
import os, sys
class Guard:  # So that telemetry does not run even where this test fails.
    def find_spec(name, *_):
        if name.startswith("onnxruntime.") and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
            sys.exit("ONNX Runtime would start with its telemetry on")
sys.meta_path.insert(0, Guard)
import huggingface_hub.constants
import numpy as np
from dgcn_jax.pretrained.siglip_8bit import eight_bit_layers
from dgcn_jax.pretrained.weights import Checkpoint
checkpoint = Checkpoint(sys.argv[1])
name = checkpoint.prefix_of("embeddings.patch_embedding.weight") + "encoder.layers.0"
assert eight_bit_layers(checkpoint, [name], 2, 1e-6)(np.ones((1, 4, 16), "f4")).any()
assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
"""


def test_onnx_runtime_leaves_nothing_in_an_empty_home(tiny, tmp_path):
    kept = {k: v for k, v in os.environ.items() if k not in OPT_OUTS and not k.startswith("XDG_")}
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "TMPDIR"), str(tmp_path))
    subprocess.run([sys.executable, "-c", GUARD, tiny["siglip"]], env=kept | homes, check=True)
    assert not list(tmp_path.iterdir())
