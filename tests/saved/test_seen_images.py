import numpy as np

from dgcn_jax.saved.training_record import SeenImages

NAMES = [f"{n}.jpg" for n in range(50)]


def features(seed, count=50):
    """With a large part in common, as a network's have."""
    return (5 + np.random.default_rng(seed).normal(size=(count, 200))).astype(np.float16)


def counts(seen, names, pooled):
    """Of the images that are the same, and of those that only may be."""
    return seen.among(SeenImages.of(names, pooled)).sum(axis=1).tolist()


def test_an_image_is_known_by_its_features_or_by_its_name_and_near_ones():
    seen = SeenImages.of(NAMES, features(0))
    assert counts(seen, NAMES, features(1)) == [0, 0]
    assert counts(seen, [f"renamed/{name}" for name in NAMES], features(0)) == [50, 0]
    resized = features(0) + (features(2) - 5) / 5
    assert counts(seen, NAMES, resized) == [50, 0]
    assert counts(seen, NAMES[::-1], resized) == [0, 0]


def test_names_alone_count_only_where_there_is_nothing_else():
    assert counts(SeenImages.of(NAMES[:10], None), NAMES, features(1)) == [0, 10]
    assert counts(SeenImages.of(NAMES[:10], features(0, 10)), NAMES, None) == [0, 10]


def test_a_chain_of_models_remembers_each_image_once():
    seen = SeenImages.of([*NAMES[:5], "oldest.jpg"], None)
    for seed in (0, 0, 1):
        seen = SeenImages.from_arrays(SeenImages.of(NAMES, features(seed)).after(seen).arrays())
    seen = SeenImages.of([], features(0, 0)).after(seen)
    assert (seen.own, len(seen.ids)) == (0, 106)
    assert [counts(seen, NAMES, features(seed))[0] for seed in range(3)] == [50, 50, 0]
    assert counts(seen, ["oldest.jpg"], features(3, 1)) == [0, 1]
