"""Vectors and rotations held as one array per component.

Under `vmap` each component becomes a contiguous row over the batch, which XLA turns into wide
SIMD loops. An array with a trailing axis of three does not vectorise.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from safehelm.core.series import atan2


class Vec3(NamedTuple):
    """A vector, or many at once. `+`, `-` and `*` work component by component."""

    x: Array
    y: Array
    z: Array

    @staticmethod
    def of(components: ArrayLike | tuple[float, float, float]) -> Vec3:
        """Split an array along its first axis."""
        return Vec3(*jnp.asarray(components, jnp.float32))

    def __add__(self, other: Vec3) -> Vec3:  # type: ignore[override]
        return Vec3(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Vec3) -> Vec3:
        return Vec3(self.x - other.x, self.y - other.y, self.z - other.z)

    def __neg__(self) -> Vec3:
        return Vec3(-self.x, -self.y, -self.z)

    def __mul__(self, other: Vec3 | Array | float) -> Vec3:  # type: ignore[override]
        if isinstance(other, Vec3):
            return Vec3(self.x * other.x, self.y * other.y, self.z * other.z)
        return Vec3(self.x * other, self.y * other, self.z * other)

    def dot(self, other: Vec3) -> Array:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def cross(self, other: Vec3) -> Vec3:
        return Vec3(
            self.y * other.z - self.z * other.y,
            self.z * other.x - self.x * other.z,
            self.x * other.y - self.y * other.x,
        )

    def norm(self) -> Array:
        return jnp.sqrt(self.dot(self))

    def unit(self) -> Vec3:
        return self * (1 / self.norm())

    def angle_to(self, other: Vec3) -> Array:
        return atan2(self.cross(other).norm(), self.dot(other))

    def clip(self, limit: Array | float) -> Vec3:
        return Vec3(*(jnp.clip(component, -limit, limit) for component in self))

    def largest(self) -> Array:
        """The largest absolute component."""
        return jnp.maximum(jnp.maximum(abs(self.x), abs(self.y)), abs(self.z))


class Frame(NamedTuple):
    """The three axes of a frame, written in its parent frame."""

    x: Vec3
    y: Vec3
    z: Vec3

    def inward(self, vector: Vec3) -> Vec3:
        """Parent components to this frame's."""
        return Vec3(self.x.dot(vector), self.y.dot(vector), self.z.dot(vector))

    def outward(self, vector: Vec3) -> Vec3:
        """This frame's components to the parent's."""
        return self.x * vector.x + self.y * vector.y + self.z * vector.z


class Quaternion(NamedTuple):
    """The orientation of a frame in its parent."""

    scalar: Array
    vector: Vec3

    @staticmethod
    def from_mrp(sigma: Vec3) -> Quaternion:
        square = sigma.dot(sigma)
        return Quaternion((1 - square) / (1 + square), sigma * (2 / (1 + square)))

    def mrp(self) -> Vec3:
        """Modified Rodrigues parameters of the shorter way round."""
        return self.vector * (jnp.where(self.scalar < 0, -1.0, 1.0) / (1 + abs(self.scalar)))

    def inverse(self) -> Quaternion:
        return Quaternion(self.scalar, -self.vector)

    def then(self, other: Quaternion) -> Quaternion:
        """The orientation in our parent of a frame that `other` orients in us."""
        return Quaternion(
            self.scalar * other.scalar - self.vector.dot(other.vector),
            other.vector * self.scalar
            + self.vector * other.scalar
            + self.vector.cross(other.vector),
        )

    def inward(self, vector: Vec3) -> Vec3:
        """Parent components to this frame's."""
        twice = vector.cross(self.vector) * 2.0
        return vector + twice * self.scalar + twice.cross(self.vector)

    def z_axis(self) -> Vec3:
        w, (x, y, z) = self
        return Vec3(2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))


def choose(condition: Array, yes: Vec3, no: Vec3) -> Vec3:
    return Vec3(*(jnp.where(condition, a, b) for a, b in zip(yes, no, strict=True)))
