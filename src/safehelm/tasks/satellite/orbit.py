"""The orbit, one segment at a time.

Equinoctial elements change slowly, so float32 holds them where it cannot integrate a position.
Their equations are solved for a whole segment at once by Picard iteration: evaluate the rates at
every node, integrate them with one matrix product, and repeat.
"""

import functools
import math
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core.fusion import as_one_kernel, exact_product, staged
from safehelm.core.series import horner, sincos
from safehelm.tasks.satellite import gravity
from safehelm.tasks.satellite.constants import EARTH_MU_M3_S2, TICK_S
from safehelm.tasks.satellite.earth import Rotation
from safehelm.tasks.satellite.vectors import Frame, Vec3

NODE_S = 80.0
SEGMENT_NODES = 60  # shorter than any low orbit, so a place is passed at most once in a segment
SEGMENT_S = SEGMENT_NODES * NODE_S
SEGMENT_TICKS = round(SEGMENT_S / TICK_S)
LEAD_NODES = 30  # reach back to the start of an eclipse that ends as the segment starts
NODE_TIMES_S = (np.arange(96, dtype=np.float32) - LEAD_NODES) * NODE_S
_ITERATIONS = 3  # each leaves about a thirtieth of the error
_STENCIL = 6


class OrbitSource(Protocol):
    """Where the orbit comes from. `cursor` is any small array that says where a segment starts."""

    def __call__(self, cursor: Array, earth: Rotation, sun_m: Vec3) -> tuple[Vec3, Vec3, Array]:
        """Inertial positions and velocities at NODE_TIMES_S, and the next segment's cursor."""


class Track(NamedTuple):
    """A path through nodes NODE_S apart. Each row of `cubics` spans one gap."""

    cubics: Any
    start_s: float
    gaps: int

    @staticmethod
    def through(position: Vec3, velocity: Vec3) -> Track:
        """The Hermite spline through states at NODE_TIMES_S."""
        columns = []
        for places, speeds in zip(position, velocity * NODE_S, strict=True):
            rise, leaving, arriving = places[1:] - places[:-1], speeds[:-1], speeds[1:]
            bend = leaving + arriving - 2 * rise
            columns += [places[:-1], leaving, rise - leaving - bend, bend]
        return Track(jnp.stack(columns, axis=1), float(NODE_TIMES_S[0]), len(NODE_TIMES_S) - 1)

    def at(self, seconds: Array) -> tuple[Vec3, Vec3]:
        """Position and velocity. Times beyond the ends read the ends."""
        nodes = jnp.clip((seconds - self.start_s) * (1 / NODE_S), 0, self.gaps)
        gap = jnp.minimum(jnp.floor(nodes), self.gaps - 1)
        part = jnp.clip((seconds - self.start_s - gap * NODE_S) * (1 / NODE_S), 0, 1)
        row = self.cubics[gap.astype(jnp.uint32)]
        cubics = [[row[..., 4 * axis + power] for power in range(4)] for axis in range(3)]
        position = Vec3(*(horner(cubic, part) for cubic in cubics))
        velocity = Vec3(*(horner([c[1], 2 * c[2], 3 * c[3]], part) for c in cubics))
        return position, velocity * (1 / NODE_S)


def circle(radius_m: Array, inclination: Array, node: Array, latitude_argument: Array) -> Array:
    """Equinoctial elements (a, h, k, p, q, λ) of a circular orbit; angles in radians."""
    tilt = jnp.tan(inclination / 2)
    plane = (tilt * jnp.sin(node), tilt * jnp.cos(node))
    return jnp.stack([radius_m, 0.0, 0.0, *plane, node + latitude_argument])


def elements_of(position_m: np.ndarray, velocity_m_s: np.ndarray) -> np.ndarray:
    """Equinoctial elements of an inertial state, worked out in double precision."""
    radius = np.linalg.norm(position_m)
    a = 1 / (2 / radius - velocity_m_s @ velocity_m_s / EARTH_MU_M3_S2)
    momentum = np.cross(position_m, velocity_m_s)
    normal = momentum / np.linalg.norm(momentum)
    p, q = normal[0] / (1 + normal[2]), -normal[1] / (1 + normal[2])
    f, g, _ = np.array(_plane(p, q))
    perigee = np.cross(velocity_m_s, momentum) / EARTH_MU_M3_S2 - position_m / radius
    h, k = perigee @ g, perigee @ f
    eccentricity, perigee_longitude = math.hypot(h, k), math.atan2(h, k)
    true = math.atan2(position_m @ g, position_m @ f) - perigee_longitude
    anomaly = math.atan2(
        math.sqrt(1 - eccentricity**2) * math.sin(true), eccentricity + math.cos(true)
    )
    return np.array([a, h, k, p, q, perigee_longitude + anomaly - eccentricity * math.sin(anomaly)])


def _plane(p: Any, q: Any) -> Frame:
    scale = 1 / (1 + p * p + q * q)
    return Frame(
        Vec3(1 - p * p + q * q, 2 * p * q, -2 * p) * scale,
        Vec3(2 * p * q, 1 + p * p - q * q, 2 * q) * scale,
        Vec3(2 * p, -2 * q, 1 - p * p - q * q) * scale,
    )


def _mean_motion(a: Array) -> Array:
    return jnp.sqrt(EARTH_MU_M3_S2 / a) / a


def _in_plane(elements: Array) -> tuple[Array, Array, Array, Array]:
    """Position (x, y) and velocity in the equinoctial frame."""
    a, h, k, _, _, longitude = elements
    sin, cos = sincos(longitude)
    # One Newton step on Kepler's equation leaves an error of the order e³.
    sin, cos = sincos(longitude + (k * sin - h * cos) / (1 - k * cos - h * sin))
    b = 1 / (1 + jnp.sqrt(1 - h * h - k * k))
    hh, kk, hk = 1 - h * h * b, 1 - k * k * b, h * k * b
    speed = jnp.sqrt(EARTH_MU_M3_S2 / a) / (1 - k * cos - h * sin)
    x, y = a * (hh * cos + hk * sin - k), a * (kk * sin + hk * cos - h)
    return x, y, speed * (hk * cos - hh * sin), speed * (kk * cos - hk * sin)


def state_of(elements: Array) -> tuple[Vec3, Vec3]:
    """Inertial position and velocity."""
    f, g, _ = _plane(elements[3], elements[4])
    x, y, vx, vy = _in_plane(elements)
    return f * x + g * y, f * vx + g * vy


def _rates(elements: Array, pole: Vec3, faint_m_s2: Vec3) -> Array:
    """Gauss's equations for the six elements, without the mean motion."""
    a, h, k, p, q, _ = elements
    plane = _plane(p, q)
    x, y, vx, vy = _in_plane(elements)
    position = plane.x * x + plane.y * y
    ax, ay, az = plane.inward(gravity.bulge_m_s2(position, pole) + faint_m_s2)
    momentum = jnp.sqrt(EARTH_MU_M3_S2 * a)  # of the circular orbit
    roundness = jnp.sqrt(1 - h * h - k * k)
    twist = az / (momentum * roundness)
    lever = (q * y - p * x) * twist
    dh = ((2 * vx * y - x * vy) * ax - x * vx * ay) / EARTH_MU_M3_S2 + k * lever
    dk = ((2 * x * vy - vx * y) * ay - y * vy * ax) / EARTH_MU_M3_S2 - h * lever
    swing = (1 + p * p + q * q) * twist / 2
    drift = (
        -2 * (x * ax + y * ay) / momentum + (k * dh - h * dk) / (1 + roundness) + lever * roundness
    )
    da = 2 * a * a / EARTH_MU_M3_S2 * (vx * ax + vy * ay)
    return jnp.stack([da, dh, dk, swing * y, swing * x, drift])


@functools.cache
def _integrator() -> np.ndarray:
    """Rates at the nodes, times this matrix, give their integrals from the segment's start."""
    nodes = len(NODE_TIMES_S)
    areas = np.zeros((nodes, nodes))
    powers = np.arange(_STENCIL)
    for gap in range(nodes - 1):
        first = min(max(gap - _STENCIL // 2 + 1, 0), nodes - _STENCIL)
        offsets = first + powers - gap
        weights = np.linalg.solve(offsets ** powers[:, None], 1 / (powers + 1))
        areas[first : first + _STENCIL, gap + 1] = NODE_S * weights
    integrals = areas.cumsum(axis=1)
    return (integrals - integrals[:, [LEAD_NODES]]).astype(np.float32)


def propagate(cursor: Array, earth: Rotation, sun_m: Vec3) -> tuple[Vec3, Vec3, Array]:
    """The `OrbitSource` of the force model. Its cursor is the equinoctial elements."""
    frame = earth.frame(jnp.asarray(NODE_TIMES_S))
    motion = _mean_motion(cursor[0])
    longitude = (jnp.arange(6) == 5)[:, None]
    kepler = cursor[:, None] + jnp.where(longitude, motion * NODE_TIMES_S, 0)

    @staged
    def faint_pull(elements: Array) -> Vec3:
        position, _ = as_one_kernel(lambda: staged(state_of)(elements))
        ripples = frame.outward(gravity.ripples_m_s2(frame.inward(position)))
        return ripples + gravity.tide_m_s2(position, sun_m)

    def improve(iteration: Array, carry: tuple[Array, Vec3]) -> tuple[Array, Vec3]:
        elements, faint = carry
        # These cost most and hardly depend on the place, so they are worked out only once.
        faint = lax.cond(iteration == 1, faint_pull, lambda _: faint, elements)
        rates = as_one_kernel(lambda: staged(_rates)(elements, earth.equator.z, faint))
        change = exact_product(rates, _integrator())
        growth = change[0] / cursor[0]
        slowing = exact_product(motion * growth * (1.875 * growth - 1.5), _integrator())
        return kepler + change + jnp.where(longitude, slowing, 0), faint

    none = Vec3.of(np.zeros((3, len(NODE_TIMES_S))))
    elements, _ = lax.fori_loop(0, _ITERATIONS, improve, (kepler, none))
    last = elements[:, LEAD_NODES + SEGMENT_NODES]
    return *as_one_kernel(lambda: staged(state_of)(elements)), last.at[5].set(
        (last[5] + math.pi) % (2 * math.pi) - math.pi
    )
