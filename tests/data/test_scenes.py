import collections
import dataclasses

import numpy as np

from dgcn_jax.data.scenes import make_scene, states_true_relation
from dgcn_jax.values import Regions

SCENES = [make_scene(number) for number in range(300)]


def test_captions_are_true_of_the_geometry_and_false_of_its_mirror():
    for scene in SCENES:
        turned = dataclasses.replace(
            scene.regions, boxes=128 - scene.regions.boxes[:, [2, 3, 0, 1]]
        )
        assert all(states_true_relation(text, scene.regions) for text in scene.captions)
        assert not any(states_true_relation(text, turned) for text in scene.captions)


def test_the_judge_wants_two_present_objects_and_a_relation():
    boxes = np.array([(0, 0, 10, 10), (40, 5, 50, 15)])
    regions = Regions(np.zeros((2, 1)), boxes, labels=("red circle", "blue square"))
    assert states_true_relation("a red circle is left of a blue square", regions)
    for caption in (
        "a red circle is above a blue square",
        "a red circle and a blue square",
        "a red square is left of a blue square",
        "a red circle is left of a red circle",
    ):
        assert not states_true_relation(caption, regions)


def test_neither_order_nor_features_tell_where_a_region_lies():
    offsets = np.array([s.regions.boxes[0, :2] - s.regions.boxes[1, :2] for s in SCENES])
    signs = collections.Counter(map(tuple, offsets > 0))
    assert min(signs.values()) > len(SCENES) / 8
    features = np.concatenate([scene.regions.features for scene in SCENES])
    corners = np.concatenate([scene.regions.boxes[:, :2] for scene in SCENES])
    features, corners = features - features.mean(axis=0), corners - corners.mean(axis=0)
    fit = np.linalg.lstsq(features[:500], corners[:500], rcond=1e-2)[0]
    assert (features[500:] @ fit - corners[500:]).var() > 0.95 * corners[500:].var()
