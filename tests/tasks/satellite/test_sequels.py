import contextlib

import jax.numpy as jnp
import numpy as np
import pytest

from safehelm.core import fusion
from safehelm.tasks.satellite.sequels import Chances, sequels
from safehelm.tasks.satellite.vectors import Vec3


@pytest.mark.parametrize("way", [contextlib.nullcontext, fusion.plainly])
def test_a_near_window_follows_and_one_that_closes_too_soon_is_lost(way):
    def column(*values):
        return jnp.array(values, jnp.float32)[:, None]

    # The first two lie along one line of sight, and the third at a right angle to it.
    offset = Vec3(column(1, 2, 0), column(0, 0, 1), column(0, 0, 0))
    chances = Chances(offset, column(0, 35, 0), column(200, 200, 40), column(0.9, 0.5, 0.8))
    with way():
        found = sequels(chances, Vec3.of((0.0, 0.0, 0.0)), column(20, 35, 20))
    assert np.array(found)[:, 0, 0] == pytest.approx([0.25, 0.125, 0.8, 0.64])
    slew_s = 52 * 2**0.25 + 1
    assert found.best_next[2, 0] == pytest.approx(0.9 * 15 / (slew_s + 15))
    assert found.all_losses[2, 0] == 0
