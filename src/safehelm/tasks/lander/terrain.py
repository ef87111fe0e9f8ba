"""The ground: straight pieces between heights 2 m apart, with a flat pad in the middle."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core import noise
from safehelm.core.series import sincos
from safehelm.tasks.lander.body import HULL_M, Body, Pair, turned

WIDTH_M, HEIGHT_M = 20.0, 40 / 3
SPACING_M, POINTS = 2.0, 11
PAD_M = (8.0, 12.0)


def draw_heights(key: Array) -> Array:
    on_pad = abs(np.arange(POINTS + 1) - 5) <= 2
    rough = jnp.where(on_pad, HEIGHT_M / 4, noise.uniform(key, POINTS + 1) * (HEIGHT_M / 2))
    return 0.33 * (jnp.roll(rough, 1) + rough + jnp.roll(rough, -1))[:POINTS]


def highest_m(aside_m: Array | float) -> Array:
    """The most that `draw_heights` can give, so far from the pad's middle."""
    return 0.33 * HEIGHT_M / 4 * (3 + jnp.clip(aside_m * (1 / SPACING_M) - 1, 0, 3))


class Ground(NamedTuple):
    """The two pieces that meet nearest to the craft, which is too small to reach any other."""

    corner_m: Pair
    left_normal: Pair
    right_normal: Pair

    @staticmethod
    def near(heights_m: Array, x_m: Array) -> Ground:
        nearest = jnp.clip(jnp.floor(x_m * (1 / SPACING_M) + 0.5), 0, POINTS - 1)
        indices = (
            (nearest + np.array([-1, 0, 1], np.float32)).clip(0, POINTS - 1).astype(jnp.uint32)
        )
        left_m, middle_m, right_m = heights_m[indices]

        def normal(rise_m: Array) -> Pair:
            scale = lax.rsqrt(SPACING_M**2 + rise_m**2)
            return -rise_m * scale, SPACING_M * scale

        corner_m = (nearest * SPACING_M, middle_m)
        return Ground(corner_m, normal(middle_m - left_m), normal(right_m - middle_m))

    def gap(self, point_m: Pair) -> tuple[Array, Pair]:
        """How far a point is above the ground, and the ground's normal there."""
        dx, dy = point_m[0] - self.corner_m[0], point_m[1] - self.corner_m[1]
        nx, ny = (jnp.where(dx < 0, *sides) for sides in zip(*self[1:], strict=True))
        return nx * dx + ny * dy, (nx, ny)

    def hull_gap(self, body: Body) -> Array:
        """The least gap: from a corner of the hull to the ground, or the other way round."""
        (sin, cos), (x_m, y_m, *_) = sincos(body.angle_rad), body.hull()
        peak = turned((self.corner_m[0] - x_m, self.corner_m[1] - y_m), -sin, cos)
        corners, peak_gap_m = np.array(HULL_M), jnp.float32(-np.inf)
        for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
            along_x, along_y = ((end - start) / np.linalg.norm(end - start)).tolist()
            outside_m = along_y * (peak[0] - float(start[0])) - along_x * (
                peak[1] - float(start[1])
            )
            peak_gap_m = jnp.maximum(peak_gap_m, outside_m)
        least_m = peak_gap_m
        for corner in HULL_M:
            dx, dy = turned(corner, sin, cos)
            least_m = jnp.minimum(least_m, self.gap((x_m + dx, y_m + dy))[0])
        return least_m
