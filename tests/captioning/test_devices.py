"""Captioning on several devices. Run as a module, it captions on those that it is given."""

import json
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from dgcn_jax import Regions
from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.runtime import memory
from tests.smolvlm_fixtures import GRID, WIDTH

COLLECTIVE = re.compile(r" (all-\w+|all-to-all|collective-permute|reduce-scatter)(-start)?\(")


def search(base, **options):
    """The captions, and how many collectives lie in the loops of the compiled search."""
    captioner = RegionCaptioner.load(base=base, max_words=4, **options)
    features = np.random.default_rng(0).normal(size=(3, GRID**2, WIDTH)).astype(np.float32)
    images = [Regions(one, np.ones((GRID**2, 4)), (1, 1)) for one in features]
    generator, lines = captioner.generator, []
    name = "_pool" if options.get("search") == "consensus" else "_search"
    jitted = getattr(generator, name)

    def noted(*arguments):
        lines.extend(jitted.lower(*arguments).compile().as_text().splitlines())
        return jitted(*arguments)

    setattr(generator, name, noted)
    captions = [one.caption for _, one in captioner.describe(enumerate(images))]
    return captions, sum("/while/" in line and bool(COLLECTIVE.search(line)) for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "shards"), [({}, ""), ({}, "1"), ({"search": "consensus", "samples": 2}, "")]
)
def test_two_devices_caption_alike_and_confer_only_if_the_base_is_sharded(
    tiny_smolvlm, options, shards
):
    two = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", memory.SHARD_VARIABLE: shards}
    command = [sys.executable, "-m", __spec__.name, tiny_smolvlm, json.dumps(options)]
    captions, collectives = json.loads(subprocess.check_output(command, env=os.environ | two))
    assert captions == search(tiny_smolvlm, **options)[0] and len(set(captions)) > 1
    assert bool(collectives) == bool(shards)


@pytest.mark.parametrize(
    ("devices", "room", "asked", "shards"),
    [(2, 300, "", False), (2, 150, "", True), (1, 150, "", False), (2, 150, "0", False)],
)
def test_a_base_is_sharded_where_it_does_not_fit(monkeypatch, devices, room, asked, shards):
    monkeypatch.setattr(jax, "local_device_count", lambda: devices)
    monkeypatch.setattr(memory, "room_on_device", lambda: room)
    monkeypatch.setenv(memory.SHARD_VARIABLE, asked)
    assert memory.must_shard(100) == shards


def test_the_size_of_a_base_is_known_before_it_is_read(tiny_smolvlm):
    captioner = RegionCaptioner.load(base=tiny_smolvlm, lazy=True)
    (architecture,) = captioner.generator.architectures
    placed = architecture.frozen(captioner.generator.mesh).values()
    size = sum(array.size for array in placed) * architecture.dtype.itemsize
    assert architecture.frozen_bytes == pytest.approx(size, rel=0.01)


if __name__ == "__main__":
    print(json.dumps(search(sys.argv[1], **json.loads(sys.argv[2]))))
