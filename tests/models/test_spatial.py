import jax
import numpy as np
import pytest

from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.models.encoders.spatial import COVER, INSIDE, NO_EDGE, OVERLAP, SELF, spatial_labels
from tests.models import paper
from tests.tiny import random_boxes

compiled = jax.jit(spatial_labels)


def labels(boxes, size=(100, 100), mask=None):
    mask = np.ones(len(boxes), bool) if mask is None else np.array(mask)
    return np.asarray(compiled(np.float32(boxes), mask, np.float32(size)))


@pytest.mark.parametrize("seed", range(5))
def test_labels_follow_the_geometry(seed):
    boxes = random_boxes(np.random.default_rng(seed), 36)
    expected = np.array(paper.labels(boxes.astype(float), (100, 100)))
    assert len(np.unique(expected)) == NO_EDGE + 1
    np.testing.assert_array_equal(labels(boxes), expected)


@pytest.mark.parametrize(
    ("other", "forth", "back"),
    [
        ((70, 40, 90, 60), 0, 4),
        ((70, 70, 90, 90), 1, 5),
        ((40, 70, 60, 90), 2, 6),
        ((10, 70, 30, 90), 3, 7),
        ((45, 45, 55, 55), INSIDE, COVER),
        ((40, 40, 60, 60), OVERLAP, OVERLAP),
        ((40, 40, 60, 50), OVERLAP, OVERLAP),  # IoU of exactly a half, and edges shared
        ((49, 0, 51, 100), OVERLAP, OVERLAP),  # a cross: coincident centres
        ((50, 50, 50, 50), INSIDE, COVER),
        ((140, 140, 160, 160), NO_EDGE, NO_EDGE),
    ],
)
def test_pairs(other, forth, back):
    assert labels([(40, 40, 60, 60), other]).tolist() == [[SELF, forth], [back, SELF]]


def test_padded_regions_have_no_edges():
    found = labels([(0, 0, 9, 9), (10, 0, 19, 9)], mask=[True, False])
    assert found.tolist() == [[SELF, NO_EDGE], [NO_EDGE, NO_EDGE]]


@pytest.mark.parametrize("size", [(224, 224), (500, 375), (333, 499)])
def test_a_grids_labels_depend_on_the_offset_alone_and_reverse(size):
    found = labels(grid_boxes((0, 0, *size), 6), size)
    sectors = found < 8
    np.testing.assert_array_equal((found[sectors] + 4) % 8, found.T[sectors])
    cells = found.reshape(6, 6, 6, 6)
    np.testing.assert_array_equal(cells[1:, 1:, 1:, 1:], cells[:-1, :-1, :-1, :-1])
    assert cells[0, 0, 3, 3] == NO_EDGE
