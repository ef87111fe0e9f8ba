"""Several policies flying the same episode, side by side, in a window or a GIF."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from safehelm.agents.policy import Policy
from safehelm.core import canvas, window
from safehelm.core.errors import InputError
from safehelm.core.files import check_output, open_output, unused
from safehelm.core.host_task import HostTask
from safehelm.core.lockstep import Lockstep
from safehelm.core.registry import task_of
from safehelm.evaluation.evaluate import common_settings, crewed
from safehelm.reports.flights import (
    MOST_FRAMES,
    MOST_PANELS,
    Flight,
    WatchSettings,
    fly_compiled,
    fly_hosted,
    fly_plan,
    variants_of,
)

_FASTEST_FPS, _LAST_FRAME_MS = 25, 1500
_COLUMNS, _TITLE_HEIGHT, _GAP = 3, 26, 4


class Animation:
    def __init__(self, policies: Sequence[Policy], settings: WatchSettings) -> None:
        self._name, task_settings = policies[0].task_name, common_settings(policies)
        self._task = task_of(self._name, task_settings)
        flown, variants = variants_of(self._task, settings)
        if (panels := len(policies) * len(variants)) > MOST_PANELS:
            raise InputError(f"at most {MOST_PANELS} fit side by side, not {panels}")
        flown, pilots = crewed(policies, flown, settings.sample, settings.case)
        hosted, crew = isinstance(self._task, HostTask), iter(pilots)
        fly, vehicle = (fly_hosted, flown) if hosted else (fly_compiled, Lockstep(flown, 1))
        self._flights: list[Flight] = []
        for policy in policies:
            if policy.planner:
                self._flights.append(fly_plan(policy, flown, settings))
                continue
            pilot, shown = next(crew), variants.items()
            self._flights += [fly(policy.name + x, pilot, vehicle, settings, n) for x, n in shown]  # type: ignore[arg-type]
        even = math.ceil(panels / math.ceil(panels / _COLUMNS))
        self._columns = len(variants) if 1 < len(variants) <= _COLUMNS + 1 else even

        # Frames show the same time in each panel, though the steps may differ in length.
        self._times = [
            np.cumsum([0, *(float(m.outcome.duration) for m in flight.history if m.outcome)])
            for flight in self._flights
        ]
        steps, pace = max(map(len, self._times)) - 1, self._task.frames_per_second
        count = min(math.ceil(steps * min(1, _FASTEST_FPS / pace)), MOST_FRAMES)
        self._instants = np.linspace(0, max(times[-1] for times in self._times), count + 1)
        self.frames_per_second = min(pace, _FASTEST_FPS)

    def _panel(self, flight: Flight, steps: int) -> Image.Image:
        history = flight.history[: steps + 1]
        outcomes = [moment.outcome for moment in history if moment.outcome]
        score = f"return {sum(float(outcome.reward) for outcome in outcomes):.1f}"
        score += ", failed" if outcomes and outcomes[-1].failed else ""
        panel = Image.new("RGB", (canvas.WIDTH, canvas.HEIGHT + _TITLE_HEIGHT), canvas.INK)
        picture = flight.film and flight.film[max(step for step in flight.film if step <= steps)]
        picture = picture or canvas.picture(self._name, self._task, flight.scene, history)
        panel.paste(picture, (0, _TITLE_HEIGHT))
        pen, font, middle = ImageDraw.Draw(panel), ImageFont.load_default(14), _TITLE_HEIGHT / 2
        name = flight.name if len(flight.name) <= 50 else f"...{flight.name[-47:]}"
        pen.text((8, middle), " ".join(name.split()), canvas.PAPER, font, "lm")
        pen.text((canvas.WIDTH - 8, middle), score, canvas.PAPER, font, "rm")
        return panel

    def frames(self) -> Iterator[Image.Image]:
        width, height = canvas.WIDTH + _GAP, canvas.HEIGHT + _TITLE_HEIGHT + _GAP
        rows = math.ceil(len(self._flights) / self._columns)
        sheet = Image.new("RGB", (self._columns * width - _GAP, rows * height - _GAP), canvas.GREY)
        shown = [-1] * len(self._flights)
        for instant in self._instants:
            for index, (flight, times) in enumerate(zip(self._flights, self._times, strict=True)):
                steps = int(np.searchsorted(times, instant, side="right")) - 1
                if steps != shown[index]:
                    shown[index], (row, column) = steps, divmod(index, self._columns)
                    sheet.paste(self._panel(flight, steps), (column * width, row * height))
            yield sheet.copy()

    def write(self, file: IO[bytes]) -> Image.Image:
        """As a GIF. Returns the last frame."""
        first, *rest = (x.quantize(method=Image.Quantize.FASTOCTREE) for x in self.frames())
        durations = [1000 / self.frames_per_second] * len(rest) + [_LAST_FRAME_MS]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        return rest[-1]

    def play(self) -> None:
        """Over and over, until the window is closed."""
        frames = self.frames()
        first = next(frames)
        screen = window.Window(f"safehelm: {self._name}", first.size, self.frames_per_second)
        for frame in itertools.cycle(itertools.chain([first], frames)):
            if not screen.is_open:
                return
            screen.show(frame)


def watch(policies: Sequence[Policy], settings: WatchSettings, out: Path | None) -> Path | None:
    if out is None and not window.has_screen():
        out = unused(policies[0].task_name, ".gif")
    if out:
        check_output(out, "watch", ".gif")
    animation = Animation(policies, settings)
    if out:
        with open_output(out, "watch", "wb") as file:
            animation.write(file)
    else:
        animation.play()
    return out
