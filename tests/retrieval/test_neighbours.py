import numpy as np

from dgcn_jax.retrieval.neighbours import BLOCK, Index


def brute_force(query, vectors, count, leave_out=-1):
    distance = ((vectors.astype(float) - query.astype(float)) ** 2).sum(axis=1)
    return [row for row in np.argsort(distance, kind="stable") if row != leave_out][:count]


def test_blocks_equal_brute_force_despite_a_large_common_offset():
    vectors = np.random.default_rng(0).normal(200, 3, (BLOCK + 40, 24)).astype(np.float16)
    found = Index(vectors).nearest(vectors, 16, np.arange(len(vectors)))
    assert found.tolist() == [brute_force(v, vectors, 16, row) for row, v in enumerate(vectors)]


def test_an_image_is_never_its_own_neighbour_even_as_a_new_photo():
    vectors = np.random.default_rng(1).normal(size=(7, 24)).astype(np.float16)
    vectors[5] = vectors[2]
    bank = Index(vectors)
    stored = bank.nearest(vectors, 6, np.arange(7))
    assert (stored != np.arange(7)[:, None]).all()
    assert (stored[2, 0], stored[5, 0]) == (5, 2)
    np.testing.assert_array_equal(vectors[bank.nearest(vectors, 6)], vectors[stored])
    assert bank.nearest(vectors[:1] + 0.05, 6)[0, 0] == 0
