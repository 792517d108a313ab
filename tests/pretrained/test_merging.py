import numpy as np

from dgcn_jax.pretrained.merging import LAST_SHARE, WHOLE_LAYERS, merged, through_merging

RANDOM = np.random.default_rng(0)


def test_the_most_alike_tokens_join_and_weigh_by_their_patches():
    x = np.array([[0], [10], [20], [1], [9.5], [50], [0.9]], np.float32)
    sizes = np.array([1, 3, 1, 1, 1, 1, 2], np.float32)
    means, totals, place = merged(x, sizes, 3)
    np.testing.assert_allclose(means[place, 0], [0.7, 9.875, 20, 0.7, 9.875, 50, 0.7], rtol=1e-6)
    assert totals[place].tolist() == [4, 4, 1, 4, 4, 1, 4]
    assert len(means) == 4


def test_patches_that_repeat_come_out_as_they_would_alone():
    patches, counts = RANDOM.normal(size=(5, 8)).astype(np.float32).repeat(40, axis=0), []

    def layer(x):
        counts.append(len(x))
        return x + np.sin(x)

    found = through_merging([layer] * 12, patches)
    assert counts[:WHOLE_LAYERS] == [200] * WHOLE_LAYERS
    assert counts[-1] == 200 * LAST_SHARE
    for _ in range(12):
        patches = layer(patches)
    np.testing.assert_allclose(found, patches, atol=1e-4)
