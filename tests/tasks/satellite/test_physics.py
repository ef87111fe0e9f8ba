"""The physics against conservation laws and double-precision solvers."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flying import Flight, assert_same_windows
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special

from safehelm.core import devices, series
from safehelm.tasks.satellite import access, attitude, earth, gravity, orbit, tick
from safehelm.tasks.satellite import constants as c
from safehelm.tasks.satellite.params import params_of
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.vectors import Quaternion, Vec3


def test_the_series_match_the_functions_they_stand_for():
    x = np.linspace(-60, 60, 20_001, dtype=np.float32)
    exact, x = x.astype(float), jnp.asarray(x)
    assert np.abs(np.array(series.sincos(x)) - (np.sin(exact), np.cos(exact))).max() < 4e-7
    assert np.abs(series.atan(x) - np.arctan(exact)).max() < 4e-7
    assert np.abs(series.atan2(x, x[::-1] + 7) - np.arctan2(exact, exact[::-1] + 7)).max() < 6e-7


def test_the_penumbra_is_the_uncovered_share_of_a_disc():
    height = np.linspace(-1.5, 1.5, 301)
    x = np.clip(height, -1, 1)
    exact = 0.5 + (x * np.sqrt(1 - x * x) + np.arcsin(x)) / np.pi
    share = np.array(tick.sunlit_share(height))
    assert np.abs(share - exact).max() < 0.002
    assert (share[0], share[-1]) == pytest.approx((0, 1), abs=1e-7)


def potential(position):
    """The non-central potential from SciPy's Legendre functions."""
    radius = np.linalg.norm(position)
    n, m, cosine, sine = gravity.harmonics().T
    norm = np.sqrt(
        (2 - (m == 0)) * (2 * n + 1) * special.factorial(n - m) / special.factorial(n + m)
    )
    legendre = (-1) ** m * norm * special.lpmv(m, n, position[2] / radius)
    longitude = math.atan2(position[1], position[0])
    terms = legendre * (cosine * np.cos(m * longitude) + sine * np.sin(m * longitude))
    return c.EARTH_MU_M3_S2 / radius * ((gravity.FIELD_RADIUS_M / radius) ** n * terms).sum()


def field_m_s2(position):
    return gravity.bulge_m_s2(position, Vec3.of((0.0, 0.0, 1.0))) + gravity.ripples_m_s2(position)


def test_gravity_is_the_gradient_of_the_harmonic_potential():
    places = np.random.default_rng(0).normal(size=(20, 3))
    places *= 6.8e6 / np.linalg.norm(places, axis=1, keepdims=True)
    slopes = [[(potential(p + d) - potential(p - d)) / 20 for d in 10 * np.eye(3)] for p in places]
    assert pytest.approx(np.array(slopes), abs=5e-8) == np.array(field_m_s2(Vec3.of(places.T))).T


@pytest.mark.slow
def test_a_day_of_orbit_matches_a_double_precision_integration():
    flight = Flight(
        seed=3, orbits=15, altitude_km=500, inclination_deg=97, variant="unlimited-power"
    )
    epoch = flight.start.epoch

    @jax.jit
    def perturbation(position, ticks, rest_s):
        instant, position = epoch.after(ticks), Vec3.of(position)
        frame = earth.Rotation.at(instant).frame(rest_s)
        field = field_m_s2(Vec3(*(axis[None] for axis in frame.inward(position))))
        tide = gravity.tide_m_s2(position, earth.sun_position_m(instant))
        return jnp.stack(frame.outward(Vec3(*(axis[0] for axis in field))) + tide)

    def rates(seconds, y):
        ticks, rest_s = divmod(seconds, c.TICK_S)
        central = -c.EARTH_MU_M3_S2 * y[:3] / np.linalg.norm(y[:3]) ** 3
        return np.r_[y[3:], central + np.array(perturbation(y[:3], np.int32(ticks), rest_s))]

    with jax.enable_x64():
        start = np.ravel(orbit.state_of(jnp.asarray(flight.start.orbit, jnp.float64)))
    while not flight.step(c.DOWNLINK).truncated:
        pass
    scene, state, _ = flight.world
    span = (0, int(state.tick) * c.TICK_S)
    exact = integrate.solve_ivp(rates, span, start, "DOP853", rtol=1e-11, atol=1e-6).y[:3, -1]
    assert state.scene_tick > 0  # it has been through several scenes
    assert np.linalg.norm(np.array(scene.track.at(state.now_s)[0]) - exact) < 500


def inertial_momentum(craft, body):
    in_body = craft.inertia_kg_m2 * body.rate_rad_s + body.wheels_rad_s * craft.wheel_inertia_kg_m2
    return np.array(body.attitude.inverse().inward(in_body))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.lists(st.sampled_from([0, 1, 3, 9, 34]), min_size=5, max_size=5))
def test_momentum_is_conserved_without_thrust(seed, actions):
    flight = Flight(seed, wheel_limit_rpm=6000)
    before = inertial_momentum(flight.params.craft, flight.world.flight.body)
    for action in actions:
        flight.step(action)
    after = inertial_momentum(flight.params.craft, flight.world.flight.body)
    assert after == pytest.approx(before, abs=5e-3)  # N m s, of several


@pytest.mark.parametrize("efficiency", [0, 1 / 6, 0.5, 1])
def test_a_pulse_delivers_its_share_of_the_impulse(efficiency):
    craft = params_of(SatelliteSettings(pulse_efficiency=efficiency)).craft
    zero = Vec3.of((0, 0, 0))
    body = attitude.Body(Quaternion.from_mrp(zero), zero, zero)
    body = attitude.integrate(craft, body, zero, Vec3.of((0, 2, 0)))
    assert inertial_momentum(craft, body) == pytest.approx(
        [0, 2 * c.TICK_S * efficiency, 0], abs=1e-6
    )


def elevation_windows(flight, up, elevation_rad, radius_m, until_s):
    """Windows found by testing the elevation twice a second."""
    scene, state, _ = flight.world
    seconds = np.arange(0, until_s, 0.5, dtype=np.float32)
    place = np.array(state.sky.earth.frame(seconds).inward(scene.track.at(seconds)[0]), float).T
    found = []
    for index, (site, radius) in enumerate(
        zip(up, np.broadcast_to(radius_m, len(up)), strict=True)
    ):
        height = place @ site - radius
        distance = np.sqrt((place**2).sum(axis=1) - 2 * radius * height - radius**2)
        edges = np.flatnonzero(np.diff(np.r_[False, height > distance * np.sin(elevation_rad)]))
        found += [(index, *pair) for pair in seconds[edges[: len(edges) // 2 * 2]].reshape(-1, 2)]
    return sorted(found, key=lambda window: window[2])


@settings(max_examples=12)
@given(st.integers(0, 1000), st.floats(400, 1200), st.floats(0, 120), st.floats(10, 85))
def test_windows_match_a_search_of_every_tick(seed, altitude, inclination, elevation):
    flight = Flight(
        seed, altitude_km=altitude, inclination_deg=inclination, camera_elevation_deg=elevation
    )
    scene, state, _ = jax.device_get(flight.world)
    table, stations = scene.windows.listed, flight.params.stations
    until_s = min(19_000, state.coverage.complete_s)
    rows = zip(table.target.ravel(), table.opens.ravel(), table.closes.ravel(), strict=True)
    up, elevation = scene.targets[:, :3].astype(float), math.radians(elevation)
    up /= np.linalg.norm(up, axis=1, keepdims=True)
    targets = elevation_windows(flight, up, elevation, c.EARTH_RADIUS_M, 19_100)
    up = np.array(stations.up, float).T
    passes = elevation_windows(flight, up, stations.elevation_rad, stations.radius_m, 19_100)
    our_passes = [(0, *edges) for edges in zip(*scene.passes, strict=True)]
    assert (np.diff(table.closes.ravel()) >= 0).all()
    assert_same_windows(list(rows), targets, until_s, tolerance_s=0.8)
    assert_same_windows(our_passes, [(0, *p[1:]) for p in passes], 19_000, tolerance_s=0.8)


@jax.jit
def find_passes(position, velocity, sites):
    track = orbit.Track.through(position, velocity)
    return access.passes(track, sites, *access.overflights(track, sites, 0.0))


@pytest.mark.parametrize("mask_deg", [0, 5])
@pytest.mark.parametrize(("altitude_km", "inclination_deg"), [(1500, 10), (1500, 98), (300, 140)])
def test_no_pass_is_lost_at_the_ends_of_a_segment(altitude_km, inclination_deg, mask_deg):
    """For sites under a circular orbit, against their elevation at every second."""
    radius_m, tilt = c.EARTH_RADIUS_M + 1e3 * altitude_km, math.radians(inclination_deg)

    def compute_position_m(seconds):
        angle = math.sqrt(c.EARTH_MU_M3_S2 / radius_m**3) * seconds
        level = np.cos(angle) + 1j * np.sin(angle) * math.cos(tilt)
        level *= np.exp(-1j * c.EARTH_SPIN_RAD_S * seconds)
        return radius_m * np.array([level.real, level.imag, np.sin(angle) * math.sin(tilt)])

    nodes_s, seconds = orbit.NODE_TIMES_S.astype(float), np.arange(-2000, orbit.SEGMENT_S + 1000)
    velocity = compute_position_m(nodes_s + 0.5) - compute_position_m(nodes_s - 0.5)
    up = compute_position_m(np.linspace(-900, orbit.SEGMENT_S, 600)) / radius_m
    sites = access.Sites(Vec3.of(up), c.EARTH_RADIUS_M, math.radians(mask_deg))
    found = np.array(find_passes(Vec3.of(compute_position_m(nodes_s)), Vec3.of(velocity), sites)).T

    height_m = up.T @ compute_position_m(seconds) - c.EARTH_RADIUS_M
    range_m = np.sqrt(radius_m**2 - 2 * c.EARTH_RADIUS_M * height_m - c.EARTH_RADIUS_M**2)
    in_view, pass_count = height_m > range_m * math.sin(math.radians(mask_deg)), 0
    for flags, found_edges in zip(in_view, found, strict=True):
        edges = np.flatnonzero(np.diff(np.r_[False, flags, False])).reshape(-1, 2) + seconds[0]
        for expected in edges[(edges[:, 1] > 1) & (edges[:, 1] < orbit.SEGMENT_S)]:
            assert found_edges == pytest.approx(expected - 0.5, abs=1.5)
            pass_count += 1
    assert pass_count > 450


def test_a_deadline_may_cut_a_window_back_across_the_end_of_a_segment():
    end_s, plain = orbit.SEGMENT_S, Flight(1)
    # Overhead just after that end, or just before; the second has no deadline.
    rows = [(end_s + 20, end_s - 25), (end_s - 70, c.NEVER_S), (end_s + 10, end_s - 35)]
    rows = [[*plain.below(overhead_s), 1, 0, deadline_s] for overhead_s, deadline_s in rows]
    targets = np.resize(np.float32(rows), (len(plain.start.targets), 6))
    start = plain.start._replace(targets=targets, target_count=3, visible_count=3)

    @devices.briefly_used
    def built(start):
        scene, state, _ = plain.task.launch(plain.params, start)
        return plain.task.refresh(plain.params, scene, state)[0].windows

    table = jax.device_get(built(start))
    assert table.listed.target[:3].tolist() == [2, 0, 1]
    assert table.listed.closes[:2].tolist() == [end_s - 35, end_s - 25]
    assert table.latest[[2, 0]].tolist() == [0, 1]


@settings(max_examples=20)
@given(st.integers(0, 1000), st.floats(400, 1200), st.floats(0, 120))
def test_eclipses_match_a_search_of_every_tick(seed, altitude, inclination):
    scene, state, _ = Flight(seed, altitude_km=altitude, inclination_deg=inclination).world
    seconds = np.arange(0, 19_100, 0.5, dtype=np.float32)
    position = np.array(scene.track.at(seconds)[0], float)
    sun = np.array(state.sky.sun_m(seconds), float) - position
    radius, distance = np.linalg.norm(position, axis=0), np.linalg.norm(sun, axis=0)
    apart = np.arccos(-(position * sun).sum(axis=0) / (radius * distance))
    umbra = apart < np.arcsin(c.EARTH_RADIUS_M / radius) - np.arcsin(c.SUN_RADIUS_M / distance)
    edges = np.flatnonzero(np.diff(np.r_[False, umbra]))
    exact = [(0, *pair) for pair in seconds[edges[: len(edges) // 2 * 2]].reshape(-1, 2)]
    ours = [(0, *edges) for edges in zip(*np.array(scene.eclipses), strict=True)]
    assert_same_windows(ours, exact, 19_000, tolerance_s=1)
