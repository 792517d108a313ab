import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgcn_jax.training.phases.supervised import stage_pairs


def stages_of(count, stages, schedule):
    difficulty = np.random.default_rng(0).permutation(count) / count
    return difficulty, stage_pairs(difficulty, stages, schedule, np.random.default_rng(1))


@pytest.mark.parametrize("schedule", ["annealing", "literal"])
@given(stages=st.integers(2, 9), spare=st.integers(0, 200))
def test_stages_share_no_pair_and_none_is_empty(schedule, stages, spare):
    _, found = stages_of(stages + spare, stages, schedule)
    chosen = np.concatenate(found)
    assert len(found) == stages
    assert len(set(chosen)) == len(chosen)
    assert all(map(len, found))
    assert schedule != "literal" or len(chosen) == stages + spare


def test_annealing_takes_a_share_of_the_easiest_buckets_and_gets_harder():
    difficulty, found = stages_of(640, 8, "annealing")
    for number, stage in enumerate(found, 1):
        assert np.bincount((difficulty[stage] * 8).astype(int)).tolist() == [10] * number
    assert (np.diff([difficulty[stage].mean() for stage in found]) > 0).all()


def test_the_literal_reading_gives_every_stage_the_same_mix():
    difficulty, found = stages_of(640, 8, "literal")
    for stage in found:
        assert np.bincount((difficulty[stage] * 8).astype(int)).tolist() == [10] * 8
