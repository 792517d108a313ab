import dataclasses

import jax
import numpy as np
from flax import nnx

from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.models.dropout import no_dropout
from dgcn_jax.models.model import FeatureScale
from dgcn_jax.models.objects import pooled_under_objects, spread_over_cells
from dgcn_jax.pretrained.graphs import ObjectGraphAdapter
from tests.tiny import FEATURES, MODEL, assert_trees_close, random_images, random_model

CELLS = grid_boxes((0, 0, 90, 90), 3)


def on_a_grid(*objects):
    images = random_images([9], 9)._replace(boxes=CELLS[None])
    return images._replace(objects=np.array([objects], np.float32))


def test_an_object_is_the_mean_of_the_cells_by_the_area_that_it_covers():
    images = on_a_grid([0, 0, 90, 90], [15, 0, 60, 30], [92, 92, 99, 99], [0, 0, 0, 0])
    found, cells = pooled_under_objects(images), images.features[0].astype(float)
    outside_the_grid = whole = cells.mean(axis=0)
    expected = [whole, (cells[0] + 2 * cells[1]) / 3, outside_the_grid]
    np.testing.assert_allclose(found.features[0, :3], expected, atol=1e-5)
    assert found.mask.tolist() == [[True, True, True, False]]


def test_a_cell_takes_the_mean_of_the_objects_that_cover_it():
    images = on_a_grid([0, 0, 90, 90], [15, 0, 60, 30], [0, 0, 0, 0])
    found = spread_over_cells(images, np.array([[[3.0], [9.0], [100.0]]]))
    np.testing.assert_allclose(found.ravel(), [5, 6, *[3] * 7], atol=1e-5)


def test_with_the_cells_for_objects_a_model_is_the_one_on_the_grid():
    architecture, params = random_model()
    encode = jax.jit(lambda images: architecture.bind(params).encode(images))
    images = on_a_grid(*CELLS)
    assert_trees_close(encode(images), encode(images._replace(objects=None)), 1e-3)


def test_on_a_pretrained_model_an_edge_changes_only_the_tokens_under_its_objects():
    config = dataclasses.replace(MODEL, width=32)
    adapter = ObjectGraphAdapter(FeatureScale.none(FEATURES), config, nnx.Rngs(0))
    adapter.ends.kernel[...] += 1
    images = on_a_grid([0, 0, 30, 30], [30, 0, 60, 30], [60, 60, 90, 90])
    features = images.features.copy()
    features[0, 0] += 5
    before, after = (
        nnx.jit(lambda graph, x: graph(x, no_dropout, no_dropout))(adapter, one)[0]
        for one in (images, images._replace(features=features))
    )
    # The third object is too far from the first to hear from it.
    assert [bool((before[cell] != after[cell]).any()) for cell in (0, 1, 8)] == [True, True, False]
