"""All that an episode still offers, as far as its scene reaches. Times are the episode's."""

from typing import Any, NamedTuple

import jax
import numpy as np

from safehelm.tasks.satellite import bits
from safehelm.tasks.satellite.constants import NEVER_S, TICK_S
from safehelm.tasks.satellite.params import Params
from safehelm.tasks.satellite.scene import LAST_START_S


class Chances(NamedTuple):
    target: np.ndarray  # this and the next three have an entry for each window
    priority: np.ndarray
    opens_s: np.ndarray
    closes_s: np.ndarray
    contacts_s: np.ndarray  # (contacts, 2)
    span_s: tuple[float, float]
    whole: bool  # nothing is missing, up to the episode's end
    room: float  # of the buffer, in images
    images_per_s: float  # that a station takes

    @staticmethod
    def of(params: Params, scene: Any, state: Any) -> Chances:
        (scene, state), craft = jax.device_get((scene, state)), params.craft
        table, origin_s = scene.windows.listed, float(state.scene_tick) * TICK_S
        end_s = float(params.time_limit_ticks) * TICK_S
        reach_s = min(end_s, origin_s + float(state.coverage.complete_s))
        offered = np.ravel(bits.unpack(state.offer.rows)) & (table.opens + origin_s < reach_s)
        target, contacts = table.target[offered], np.column_stack(scene.contacts).astype(float)
        complete = float(state.coverage.complete_s) + origin_s > end_s + 1000  # past any window
        return Chances(
            target=target,
            priority=scene.targets[target, 3].astype(float),
            opens_s=table.opens[offered] + origin_s,
            closes_s=table.closes[offered] + origin_s,
            contacts_s=contacts[contacts[:, 1] < NEVER_S] + origin_s,
            span_s=(float(state.tick) * TICK_S, reach_s),
            whole=complete and end_s <= LAST_START_S and state.revealed >= state.target_count,
            room=float(craft.buffer_bits / craft.image_bits),
            images_per_s=float(craft.downlink_bits_per_tick / craft.image_bits / TICK_S),
        )

    def heard_s(self, start_s: np.ndarray, end_s: np.ndarray) -> np.ndarray:
        """How long a station listens within each interval."""
        opens, closes = self.contacts_s.T[..., None]
        return (np.minimum(closes, end_s) - np.maximum(opens, start_s)).clip(0).sum(axis=0)
