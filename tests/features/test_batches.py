from unittest import mock

import jax
import numpy as np
import pytest

from dgcn_jax.features import batches
from dgcn_jax.features.batches import RegionTable
from dgcn_jax.features.images import ImageFeatures
from dgcn_jax.models.model import Sizes
from dgcn_jax.runtime.mesh import Mesh


def table(dataset, monkeypatch, backend, in_memory, device, host):
    """The room on the device and on the host is in sizes of the odd images' features."""
    images, sizes = range(1, 40, 2), Sizes(dataset.feature_width, dataset.max_regions, 0)
    size = 2 * len(images) * sizes.regions * sizes.features
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: backend)
        patch.setattr(batches, "room_on_device", lambda: device * size)
        patch.setattr(batches, "available_memory", lambda: host * size)
        return RegionTable(
            ImageFeatures(dataset, dataset.source.features), images, sizes, in_memory
        )


@pytest.mark.parametrize(
    ("machine", "place"),
    [
        (("gpu", "auto", 4, 0), "device"),
        (("gpu", "auto", 2, 3), "host"),
        (("gpu", "auto", 2, 1), "disk"),
        (("gpu", "yes", 2, 1), "host"),
        (("gpu", "no", 9, 9), "disk"),
        (("cpu", "auto", 9, 9), "disk"),
    ],
)
def test_features_are_kept_where_they_fit_and_give_the_records(scenes, monkeypatch, machine, place):
    monkeypatch.setattr(batches, "PART", 16)
    regions, wanted = table(scenes, monkeypatch, *machine), np.array([39, 3, 17, 3])
    batch = jax.device_get(Mesh().split(regions.take(wanted, 6)))
    assert regions.place == place
    for slot, record in enumerate(map(scenes.regions, wanted)):
        np.testing.assert_array_equal(batch.features[slot][batch.mask[slot]], record.features)
        np.testing.assert_array_equal(batch.boxes[slot][batch.mask[slot]], record.boxes)
        assert tuple(batch.size[slot]) == record.size
    assert not batch.mask[4:].any() and not batch.features[~batch.mask].any()

    with mock.patch.object(scenes, "read", wraps=scenes.read) as read:
        regions.take(wanted, 6)
    assert read.called == (place == "disk")
