import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from safehelm.core import fusion, noise
from safehelm.core.indexing import count_up_to, first_true, shuffled
from safehelm.core.trees import lane_view, put_in_turn

KEYS = jax.random.split(jax.random.PRNGKey(0), 4000)
seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.sampled_from([1, 31, 1100]), st.floats(0, 1))
def test_first_true_matches_numpy(seed, size, share):
    flags = np.random.default_rng(seed).random(size) < share
    expected = [*np.flatnonzero(flags), *[size] * 40][:40]
    assert jax.jit(first_true, static_argnums=1)(flags, 40).tolist() == expected
    with fusion.plainly():
        assert first_true(jnp.asarray(flags), 40).tolist() == expected


@given(seeds)
def test_putting_rows_in_turn_drops_those_past_the_end(seed):
    rows = np.random.default_rng(seed).permutation(12)[:5].astype(np.int32)
    tree = (np.zeros(8, bool), np.zeros((8, 3), np.float32))
    values = (np.ones(5, bool), np.arange(15, dtype=np.float32).reshape(5, 3))
    found = jax.jit(put_in_turn)(tree, rows, values)
    for old, new, result in zip(tree, values, found, strict=True):
        old[rows[rows < 8]] = new[rows < 8]
        assert result.tolist() == old.tolist()


@given(st.integers(0, 4), st.integers(-2, 5), st.integers(-2, 6))
def test_a_lane_view_clips_each_index_and_never_reads_another_lane(lane, row, column):
    batch = np.arange(60).reshape(3, 4, 5)
    view = lane_view(jnp.asarray(batch), jnp.int32(lane))
    own = batch[min(lane, 2), np.clip(row, 0, 3)]
    assert view[row, column] == own[np.clip(column, 0, 4)]
    assert view[jnp.array([row]), 1:3].tolist() == [own[1:3].tolist()]


@given(seeds, st.sampled_from([1, 128, 512]))
def test_searching_matches_numpy_with_ties(seed, size):
    keys = np.random.default_rng(seed).integers(0, 50, size, np.int32)
    values, ordered = np.arange(-1, 52), np.sort(keys)
    found = jax.jit(count_up_to, static_argnums=1)(ordered, size, values)
    assert found.tolist() == np.searchsorted(ordered, values, "right").tolist()


@pytest.mark.parametrize("size", [1, 2, 17, 1000, 44_691])
def test_a_shuffle_is_a_permutation(size):
    assert sorted(shuffled(KEYS[0], size, size).tolist()) == list(range(size))


def test_a_shuffle_favours_no_pair():
    draws = np.asarray(jax.vmap(lambda key: shuffled(key, 11, 2))(KEYS))
    pairs = np.bincount(draws[:, 0] * 11 + draws[:, 1], minlength=121)
    assert stats.chisquare(pairs[~np.eye(11, dtype=bool).ravel()]).pvalue > 1e-3


def test_noise_is_uniform_and_independent_along_and_across_streams():
    keys = jax.vmap(noise.subkey, (None, 0))(KEYS[0], jnp.arange(500))
    draws = np.asarray(jax.vmap(lambda key: noise.uniform(key, 500))(keys))
    assert draws.min() > 0 and draws.max() < 1
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    for table in (draws, draws.T):
        cells = np.histogram2d(table[::2].ravel(), table[1::2].ravel(), 16)[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-3


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**31 - 1))
def test_folded_equals_jaxs_fold_in(seed, number):
    key = jax.random.fold_in(jax.random.PRNGKey(seed), 1)
    assert noise.folded(key, number).tolist() == jax.random.fold_in(key, number).tolist()
