import jax
import numpy as np
import pytest

from dgcn_jax.data import region_table
from dgcn_jax.data.region_table import RegionTable
from dgcn_jax.runtime.mesh import Mesh


def table(dataset, monkeypatch, backend, in_memory, device, host):
    """The room on the device and on the host is in sizes of the data set."""
    with monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: backend)
        patch.setattr(region_table, "room_on_device", lambda: device * dataset.bytes)
        patch.setattr(region_table, "available_memory", lambda: host * dataset.bytes)
        return RegionTable(dataset, in_memory)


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
    monkeypatch.setattr(region_table, "PART", 16)
    regions, wanted = table(scenes, monkeypatch, *machine), np.array([39, 3, 17, 3])
    batch = jax.device_get(Mesh().split(regions.take(wanted, 6)))
    assert regions.place == place
    for slot, record in enumerate(map(scenes.regions, wanted)):
        np.testing.assert_array_equal(batch.features[slot][batch.mask[slot]], record.features)
        np.testing.assert_array_equal(batch.boxes[slot][batch.mask[slot]], record.boxes)
        assert tuple(batch.size[slot]) == record.size
    assert not batch.mask[4:].any() and not batch.features[~batch.mask].any()

    monkeypatch.setattr(scenes, "read", lambda *_: "read again")
    assert isinstance(regions.take(wanted, 6), str) == (place == "disk")
