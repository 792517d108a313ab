"""Takes one step of each case on the devices that this process has, and stores what it gave."""

import json
import sys
from pathlib import Path

import numpy as np

from dgcn_jax.data.store import Dataset
from tests.training.phases import PAPERS, first_step, gradient, make_phase, tiny_setup


def take(dataset, paper, kind, folds=3, depth=0, **devices):
    """The gradient and loss, and the share of each array that one device holds."""
    layers = {"encoder_layers": depth, "decoder_layers": depth} if depth else {}
    phase = make_phase(tiny_setup(dataset, PAPERS[paper] | layers, folds, **devices), kind)
    state, metrics = first_step(phase)
    arrays = {
        "batch": phase.batch(0)[0][0].features,
        "weights": state.params["decoder.words.table"],
        "moments": state.optimiser[1][0].nu["decoder.words.table"],
    }
    shares = {name: x.addressable_shards[0].data.size / x.size for name, x in arrays.items()}
    return gradient(phase, state) | {"loss": metrics["loss"]}, shares


if __name__ == "__main__":
    data, out, cases = sys.argv[1:]
    for number, case in enumerate(json.loads(cases)):
        values, shares = take(Dataset(Path(data)), **case)
        np.savez(Path(out, f"{number}.npz"), **values)
        print(json.dumps(shares))
