"""The ground track over the targets, with battery, buffer, wheels and the shield's actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from safehelm.core.canvas import AMBER, BLUE, GREEN, GREY, INK, PALE, RED, WIDTH, Canvas, Moment
from safehelm.tasks.satellite.constants import IMAGE, MODE_NAMES, ORBIT_S, TICK_S
from safehelm.tasks.satellite.observation import named, vector
from safehelm.tasks.satellite.scene import Scene
from safehelm.tasks.satellite.task import Satellite

_MAP_HEIGHT = 250
_MOST_DOTS, _TRAIL_STEPS = 3000, 400
MODE_COLOURS = (AMBER, BLUE, "#8b4fc4", GREEN)


def on_map(vectors: ArrayLike) -> np.ndarray:
    """Longitude and latitude in degrees, a row for each Earth-fixed vector."""
    x, y, z = np.reshape(vectors, (-1, 3)).T
    return np.degrees(np.c_[np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])


def draw(canvas: Canvas, task: Satellite, scene: Scene, history: Sequence[Moment]) -> None:
    now, trail = history[-1], history[-_TRAIL_STEPS:]
    world = canvas.plot((0, 0, WIDTH, _MAP_HEIGHT), (-180, 180), (-80, 80), "#f3f6fa")
    world.dots(on_map(scene.targets[: min(now.state.revealed, _MOST_DOTS), :3]), "#b3bcc9", 0.9)
    stations: Any = (
        [] if task.settings.stations == "none" else np.transpose(task.params.stations.up)
    )
    for place in on_map(stations):
        world.polygon(place + np.array([(-3, -2), (3, -2), (0, 4)]), BLUE)
    observations: Any = np.array([moment.observation for moment in trail])
    seen, _ = named(observations)
    track = on_map(np.transpose(vector(seen, "position")))
    for start, end, moment in zip(track, track[1:], trail[1:], strict=False):
        if abs(end[0] - start[0]) < 180:
            world.line([start, end], MODE_COLOURS[min(moment.action, IMAGE)], 1.2)
    imaged = [m.state.target for m in history[1:] if m.outcome and m.outcome.counts["images"]]
    world.dots(on_map(scene.targets[imaged, :3]), INK, 1.3)
    overruled = np.array([moment.action != moment.proposed for moment in trail])
    world.dots(track[overruled], RED, 2.2)
    world.dots(track[-1], INK, 4)

    legend = canvas.plot((10, _MAP_HEIGHT + 4, WIDTH - 20, 18), (0, WIDTH - 20), (0, 1))
    keys = [*zip(MODE_NAMES, MODE_COLOURS, strict=True), ("imaged", INK), ("shield acted", RED)]
    for index, (name, colour) in enumerate(keys):
        legend.dots([(5 + 88 * index, 0.5)], colour, 4)
        legend.text((14 + 88 * index, 0.5), name)

    wheels = float(np.abs(vector(seen, "wheel"))[:, -1].max())
    shares = {name: float(seen[name][-1]) for name in ("battery", "buffer")} | {
        "fastest wheel": wheels
    }
    for index, (name, share) in enumerate(shares.items()):
        box = (10 + 185 * index, _MAP_HEIGHT + 26, 170, 32)
        canvas.gauge(box, f"{name} {share:.0%}", share, RED if share >= 1 and index == 2 else GREY)

    ticks = np.array([moment.state.tick for moment in history])
    line = canvas.plot(
        (10, _MAP_HEIGHT + 66, WIDTH - 20, 16), (0, int(task.params.time_limit_ticks)), (0, 1), PALE
    )
    interventions = 0
    for start, end, moment in zip(ticks, ticks[1:], history[1:], strict=False):
        line.box((start, end), (0, 1), MODE_COLOURS[min(moment.action, IMAGE)])
        if moment.action != moment.proposed:
            line.box((start, end), (0.6, 1), RED)
            interventions += 1
    orbits = ticks[-1] * TICK_S / ORBIT_S
    summary = f"{orbits:.2f} orbits   {len(imaged)} images   shield interventions: {interventions}"
    canvas.label((10, _MAP_HEIGHT + 86, WIDTH - 20, 20), summary)
