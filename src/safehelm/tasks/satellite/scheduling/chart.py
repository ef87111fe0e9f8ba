"""A map of a schedule, over its battery, buffer and wheels."""

import itertools
from typing import Any

import numpy as np
from PIL import Image

from safehelm.core.canvas import AMBER, BLUE, GREY, INK, PALE, RED, Canvas, can_draw
from safehelm.tasks.satellite.constants import IMAGE, MODE_NAMES
from safehelm.tasks.satellite.drawing import MODE_COLOURS, on_map
from safehelm.tasks.satellite.mission import elements
from safehelm.tasks.satellite.observation import named
from safehelm.tasks.satellite.scheduling.campaign import Campaign
from safehelm.tasks.satellite.scheduling.flight import Step
from safehelm.tasks.satellite.scheduling.tables import when
from safehelm.tasks.satellite.start import cities

_WIDTH, _MAP_HEIGHT, _STRIP, _MARGIN = 1200, 600, 44, 90
_TRACK_S, _MOST_DOTS = 20.0, 10_000


def _world(canvas: Canvas, campaign: Campaign, steps: list[Step]) -> None:
    world = canvas.plot((0, 28, _WIDTH, _MAP_HEIGHT), (-180, 180), (-90, 90), "#f3f6fa")
    world.dots(on_map(cities()[:20_000]), "#dde2e9", 1.6)  # they outline the land
    places = np.column_stack([campaign.targets.longitude, campaign.targets.latitude])
    world.dots(places[:: len(places) // _MOST_DOTS + 1], GREY, 1 if len(places) > 1000 else 3)
    times_s = np.arange(0, campaign.seconds, _TRACK_S)
    track = on_map(elements.earth_fixed(campaign.orbit, campaign.start, times_s)[:, :3])
    during = np.searchsorted([step.seconds for step in steps], times_s, side="right")
    for (start, end), index in zip(itertools.pairwise(track), during, strict=False):
        if abs(end[0] - start[0]) < 180:
            world.line([start, end], MODE_COLOURS[min(steps[index].action, IMAGE)], 1)
    imaged = [step.target for step in steps if step.imaged]
    world.dots(places[imaged], INK, 2 if len(imaged) > 200 else 3.5)
    for station in dict.fromkeys(duty.station for duty in campaign.duties):
        place = np.array([(station.longitude + 180) % 360 - 180, station.latitude])
        world.polygon(place + np.array([(-2, -1.5), (2, -1.5), (0, 2.5)]), BLUE)
        label = station.name if can_draw(station.name) else f"{place[1]:.2f}°, {place[0]:.2f}°"
        world.text(place + np.array([2.5, 0]), label, BLUE)


def draw(campaign: Campaign, steps: list[Step]) -> Image.Image:
    top = _MAP_HEIGHT + 62
    canvas = Canvas(_WIDTH, top + 3 * (_STRIP + 6) + 20)
    span = f"{when(campaign, 0)[:19]}Z to {when(campaign, campaign.seconds)[:19]}Z"
    count = sum(step.imaged for step in steps)
    canvas.label(
        (10, 4, _WIDTH - 20, 20), f"{span}: {count:,} of {len(campaign.rows):,} targets imaged"
    )
    _world(canvas, campaign, steps)
    legend = canvas.plot((10, _MAP_HEIGHT + 34, _WIDTH - 20, 20), (0, _WIDTH - 20), (0, 1))
    keys = [*zip(MODE_NAMES, MODE_COLOURS, strict=True), ("imaged", INK), ("left out", GREY)]
    for index, (name, colour) in enumerate([*keys, ("shield or repair", RED)]):
        legend.dots([(5 + 100 * index, 0.5)], colour, 4)
        legend.text((14 + 100 * index, 0.5), name)

    observations: Any = np.array([step.reached.observation for step in steps])
    seen, times_s = named(observations)[0], np.array([step.seconds for step in steps])
    peaks = [0.0, *(1 - float(step.reached.outcome.margins["wheels"]) for step in steps[1:])]
    strips = (
        ("battery", seen["battery"], AMBER),
        ("buffer", seen["buffer"], BLUE),
        ("wheel peak", peaks, INK),
    )
    overruled = [(s.seconds, 1) for s in steps if s.repaired or s.action != s.proposed]
    for row, (name, shares, colour) in enumerate(strips):
        height = top + row * (_STRIP + 6)
        canvas.label((10, height, _MARGIN - 12, _STRIP), name)
        box = (_MARGIN, height, _WIDTH - _MARGIN - 10, _STRIP)
        strip = canvas.plot(box, (0, campaign.seconds), (-0.03, 1.03), PALE)
        strip.line(np.column_stack([times_s, np.array(shares)]), colour, 1)
    strip.dots(overruled, RED, 2.5)
    axis = f"0 to 100 %, over {campaign.request.hours:g} hours"
    canvas.label((_MARGIN, top + 3 * (_STRIP + 6) - 2, 400, 18), axis, GREY)
    return canvas.flattened()
