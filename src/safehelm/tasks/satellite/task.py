"""The satellite task: the rules of an episode, on top of the physics."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core.channel import Channel
from safehelm.core.fusion import staged
from safehelm.core.spaces import Discrete
from safehelm.core.task import Metric, Outcome, Task
from safehelm.core.trees import blank
from safehelm.tasks.satellite import (
    bits,
    manoeuvre,
    observation,
    orbit,
    search,
    start,
    tick,
    windows,
)
from safehelm.tasks.satellite import scene as scenes
from safehelm.tasks.satellite.constants import (
    IMAGE,
    LONGEST_STEP_S,
    MODE_NAMES,
    MOST_ECCENTRICITY,
    REENTRY_RADIUS_M,
    SLOTS,
    TICK_S,
)
from safehelm.tasks.satellite.features import slot_features
from safehelm.tasks.satellite.metrics import mission_metrics
from safehelm.tasks.satellite.params import Params, params_of
from safehelm.tasks.satellite.scene import Scene, Sky
from safehelm.tasks.satellite.settings import SatelliteSettings
from safehelm.tasks.satellite.start import Start
from safehelm.tasks.satellite.state import State
from safehelm.tasks.satellite.tick import Manoeuvre, Motion
from safehelm.tasks.satellite.vectors import Vec3

_REVEALS_PER_SCENE = 128  # hidden targets whose windows are worked out ahead
_SENSORS = tuple(n for n in observation.NAMES if n.startswith(("rate", "battery", "wheel")))
_TORQUES = tuple(f"torque_{axis}_n_m" for axis in "xyz")  # in the body


class Satellite(Task[Params, Scene, State, Motion]):
    observation_names = observation.NAMES
    actions = Discrete((*MODE_NAMES[:IMAGE], *(f"image_{slot}" for slot in range(SLOTS))))
    single_kernels = True
    safety = f"{__package__}.safety:safety"
    channels: Mapping[str, Channel] = {
        "observation": Channel(observation.NAMES, 0.1, usual=_SENSORS),
        "dynamics": Channel(_TORQUES, 0.001),
    }
    headline_metrics = ("images", "mean_target_value", "success_rate", "orbits")

    def __init__(
        self, settings: SatelliteSettings, orbit_source: orbit.OrbitSource = orbit.propagate
    ) -> None:
        self.settings = settings
        self.params = params_of(settings)
        self.typical_steps = round(100 * min(settings.orbits, 3))
        self.slot_features = functools.partial(slot_features, self.params.craft)
        self.most_eccentricity = MOST_ECCENTRICITY * settings.own_orbit
        self._orbit_source = orbit_source
        self._most_targets = settings.target_range[1]
        most_hidden = self._most_targets - settings.visible_range[0]
        self._reveals = min(max(most_hidden, 0), _REVEALS_PER_SCENE)
        most_visible = min(settings.visible_range[1], self._most_targets)
        self._table_rows = search.table_rows(most_visible, self._reveals)

    def pushed(self, params: Params, push: Mapping[str, Array]) -> Params:
        more = Vec3(*(push.get(name, jnp.float32(0)) for name in _TORQUES))
        craft = params.craft._replace(disturbance_n_m=params.craft.disturbance_n_m + more)
        return params._replace(craft=craft)

    def draw_start(self, params: Params, key: Array) -> Start:
        return start.draw(params, key, self._most_targets, self.settings.places == "cities")

    def reset(self, params: Params, key: Array) -> tuple[Scene, State, Motion]:
        return self.launch(params, self.draw_start(params, key))

    def launch(self, params: Params, start: Start) -> tuple[Scene, State, Motion]:
        """Like `reset`, from a given start."""
        zero, zeros = jnp.int32(0), Vec3.of((0.0, 0.0, 0.0))
        state = State(
            epoch=start.epoch,
            tick=zero,
            battery_j=start.battery_j,
            manoeuvre=Manoeuvre.none(),
            target=jnp.int32(-1),
            target_count=start.target_count,
            revealed=start.visible_count,
            imaged=jnp.zeros(-(-self._most_targets // bits.WORD), jnp.uint32),
            scene_tick=zero,
            sky=blank(jax.eval_shape(lambda: Sky.at(start.epoch, 1))),
            coverage=scenes.Coverage(jnp.float32(0), jnp.asarray(False), zero),
            searched_targets=zero,
            offer=windows.Offer.none(self._table_rows),
        )
        motion = Motion(
            tick=jnp.float32(0),
            body=start.body,
            motor_n_m=zeros,
            command_n_m=zeros,
            integral_rad=zeros,
            pointing_error=zeros,
            energy_gain_j=jnp.float32(0),
            least_gain_j=jnp.float32(0),
            fastest_wheel_rad_s=jnp.float32(0),
            old_bits=start.stored_bits,
            image_bits=zero,
            shutter=jnp.int32(tick.IDLE),
            ready=jnp.asarray(True),
        )
        stations = len(params.stations.up.x)
        return search.unbuilt(start.targets, start.orbit, stations, self._table_rows), state, motion

    def stale(self, params: Params, scene: Scene, state: State) -> Array:
        coverage, step_end_s = state.coverage, state.now_s + LONGEST_STEP_S
        left = windows.count_upcoming(scene.windows, state.offer, step_end_s)
        few_windows = left - coverage.most_windows < SLOTS  # should the next image take that many
        short = coverage.complete_s < step_end_s + scenes.DENSITY_SPAN_S
        unsearched = state.searched_targets < jnp.minimum(state.revealed + 1, state.target_count)
        late = state.now_s > scenes.LAST_START_S
        return late | unsearched | short | (few_windows & ~coverage.exhaustive)

    def refresh(self, params: Params, scene: Scene, state: State) -> tuple[Scene, State]:
        flown = (state.tick - state.scene_tick) // orbit.SEGMENT_TICKS
        scene_tick = state.scene_tick + flown * orbit.SEGMENT_TICKS
        searched = jnp.minimum(state.revealed + self._reveals, state.target_count)
        state = state._replace(scene_tick=scene_tick, searched_targets=searched)
        index = jnp.arange(self._most_targets)
        fresh = ~bits.unpack(state.imaged).ravel()[: self._most_targets]
        request = search.Request(
            epoch=state.epoch,
            start_tick=scene_tick,
            cursor=scene.cursors[flown],
            now_s=state.now_s,
            end_s=(params.time_limit_ticks - scene_tick) * TICK_S,
            targets=scene.targets,
            wanted=fresh & (index < searched),
            available=fresh & (index < state.revealed),
            camera_elevation_rad=params.camera_elevation_rad,
            stations=params.stations,
            eccentricity=self.most_eccentricity,
            least_sun_sine=params.least_sun_sine,
        )
        scene, coverage = search.build(self._orbit_source, request, self._table_rows)
        sky = staged(Sky.at)(state.epoch.after(scene_tick), scenes.FLOWN_SEGMENTS)
        offer = windows.offer_of(scene.windows, request.available)
        return scene, state._replace(sky=sky, coverage=coverage, offer=offer)

    def observe(self, params: Params, scene: Scene, state: State, flight: Motion) -> Array:
        return observation.observe(params, scene, state, flight)

    def begin(
        self, params: Params, scene: Scene, state: State, flight: Motion, action: Array, key: Array
    ) -> tuple[State, Motion]:
        return manoeuvre.begin(params, scene, state, flight, action)

    def advance(self, params: Params, state: State, flight: Motion) -> Motion:
        watchful = self.settings.failure_test == "tick"
        return tick.advance(params.craft, state.manoeuvre, flight, watchful=watchful)

    def ready(self, flight: Motion) -> Array:
        return flight.ready

    def finish(
        self, params: Params, scene: Scene, state: State, flight: Motion
    ) -> tuple[State, Motion, Outcome]:
        craft, plan, target = params.craft, state.manoeuvre, state.target
        # An exposure on a step's last tick is stored now, so that its own target gets the credit.
        last_moment = (flight.shutter == tick.EXPOSED) & tick.has_room(craft, flight)
        imaged = (flight.shutter == tick.STORED) | last_moment
        image_bits = flight.image_bits + jnp.where(last_moment, craft.image_bits, 0)
        state = self._book_image(scene, state, jnp.where(imaged, target, -1))._replace(
            tick=state.tick + flight.tick.astype(jnp.int32),
            battery_j=jnp.minimum(plan.battery_j + flight.energy_gain_j, craft.battery_j),
        )

        wheel_room_rad_s = craft.wheel_limit_rad_s - flight.fastest_wheel_rad_s
        margins = {
            "battery": jnp.minimum((plan.battery_j + flight.least_gain_j) / craft.battery_j, 1),
            "wheels": wheel_room_rad_s / craft.wheel_limit_rad_s,
            "altitude": scene.track.at(state.now_s)[0].norm() / REENTRY_RADIUS_M - 1,
        }
        broken = {name: ~(margin > 0) for name, margin in margins.items()}
        failed = broken["battery"] | broken["wheels"] | broken["altitude"]
        outcome = Outcome(
            reward=jnp.where(imaged, scene.targets[target, 3], 0),
            penalty=jnp.where(failed, params.failure_penalty, 0),
            duration=flight.tick * TICK_S,
            terminated=failed,
            truncated=~failed & (state.tick >= params.time_limit_ticks),
            failed=failed,
            margins=margins,
            counts={
                "images": imaged,
                "missed": ~imaged & (flight.tick >= plan.shutter_ticks[1]),
                "battery_failures": broken["battery"],
                "wheel_failures": broken["wheels"],
                **{f"{name}_actions": plan.mode == mode for mode, name in enumerate(MODE_NAMES)},
            },
        )
        return state, flight._replace(image_bits=image_bits), outcome

    def _book_image(self, scene: Scene, state: State, target: Array) -> State:
        """Withdraw an imaged target (-1: none) and reveal the next hidden one, if any is left."""
        offer, revealed = windows.toggle(scene.windows, state.offer, target, -1), state.revealed
        if self._reveals:
            reveals = (target >= 0) & (revealed < state.target_count)
            offer = windows.toggle(scene.windows, offer, jnp.where(reveals, revealed, -1), +1)
            revealed += reveals
        imaged = state.imaged | bits.only(target, len(state.imaged))
        return state._replace(offer=offer, revealed=revealed, imaged=imaged)

    def metrics(self, totals: Mapping[str, np.ndarray]) -> dict[str, Metric]:
        return mission_metrics(self.params.craft, totals)
