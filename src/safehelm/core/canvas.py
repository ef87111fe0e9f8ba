"""What a task draws an episode on. Lengths are in pixels unless a `Plot` gives them units."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from safehelm.core.registry import TASKS, resolve
from safehelm.core.task import Outcome

WIDTH, HEIGHT = 560, 360
PAPER, INK, GREY, PALE = "#ffffff", "#1c2430", "#8792a2", "#e6eaf0"
BLUE, GREEN, AMBER, RED = "#2364c7", "#1f9460", "#eb9b16", "#d23b31"
WATER, LAND = "#d9e9f8", "#cfc6ae"
_MOST_CURVES, _CURVE_STEPS = 8, 200
_FINE = 2  # Pillow does not smooth edges, so draw larger and shrink


class Moment(NamedTuple):
    """An episode between two steps, in NumPy arrays. At its start the last three are None."""

    state: Any
    observation: np.ndarray
    action: Any = None  # of the step that led here, as executed
    proposed: Any = None  # the same, before any shield
    outcome: Outcome | None = None


def _is_basic(text: str) -> bool:
    """Pillow's own font can draw it."""
    return text.replace("°", "").isascii()


@functools.lru_cache(maxsize=256)
def _find_font_file(text: str) -> str | None:
    """Matplotlib's DejaVu Sans, or else an installed font, if it has every glyph of `text`."""
    import matplotlib
    from matplotlib import ft2font

    def list_font_files() -> Iterator[str]:
        yield f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf"
        from matplotlib import font_manager  # its first import indexes the system's fonts

        yield from sorted(font_manager.findSystemFonts())

    for path in list_font_files():
        with contextlib.suppress(OSError, RuntimeError):  # FreeType cannot open every font
            font = ft2font.FT2Font(path)
            if font.scalable and all(font.get_char_index(ord(letter)) for letter in text):
                return path
    return None


def can_draw(text: str) -> bool:
    return _is_basic(text) or _find_font_file(text) is not None


@functools.cache
def _load_font(path: str | None, size: int) -> Any:
    return ImageFont.truetype(path, size * _FINE) if path else ImageFont.load_default(size * _FINE)


@dataclass(frozen=True)
class Plot:
    """A part of a canvas with coordinates of its own, y upward. Nothing spills out of it."""

    image: Image.Image
    x_range: tuple[float, float]
    y_range: tuple[float, float]

    def _pixels(self, points: ArrayLike) -> np.ndarray:
        (left, right), (bottom, top) = self.x_range, self.y_range
        shares = (np.reshape(points, (-1, 2)) - (left, top)) / (right - left, bottom - top)
        return np.clip(shares, -100, 100) * self.image.size

    def polygon(self, corners: ArrayLike, colour: str) -> None:
        ImageDraw.Draw(self.image).polygon(self._pixels(corners).ravel().tolist(), colour)

    def box(self, x_range: tuple[float, float], y_range: tuple[float, float], colour: str) -> None:
        (left, right), (bottom, top) = x_range, y_range
        self.polygon([(left, bottom), (right, bottom), (right, top), (left, top)], colour)

    def line(self, points: ArrayLike, colour: str, width: float = 1) -> None:
        pixels = self._pixels(points).ravel().tolist()
        ImageDraw.Draw(self.image).line(pixels, colour, round(width * _FINE))

    def dots(self, points: ArrayLike, colour: str, radius: float = 2) -> None:
        pen = ImageDraw.Draw(self.image)
        for centre in self._pixels(points).tolist():
            pen.circle(centre, radius * _FINE, colour)

    def text(
        self, point: ArrayLike, text: str, colour: str = INK, anchor: str = "lm", size: int = 12
    ) -> None:
        """`anchor` is l, m or r across, then t, m or b."""
        place = tuple(self._pixels(point)[0])
        font = _load_font(None if _is_basic(text) else _find_font_file(text), size)
        ImageDraw.Draw(self.image).text(place, text, colour, font, anchor)


class Canvas:
    """A box is (left, top, width, height), from the top left corner."""

    def __init__(self, width: int = WIDTH, height: int = HEIGHT) -> None:
        self._size = (width * _FINE, height * _FINE)
        self._layers: list[tuple[Image.Image, tuple[int, int]]] = []

    def plot(
        self,
        box: tuple[int, int, int, int],
        x_range: tuple[float, float],
        y_range: tuple[float, float],
        background: str = PAPER,
    ) -> Plot:
        """Later plots cover earlier ones."""
        left, top, width, height = (_FINE * length for length in box)
        self._layers.append((Image.new("RGB", (width, height), background), (left, top)))
        return Plot(self._layers[-1][0], x_range, y_range)

    def label(self, box: tuple[int, int, int, int], text: str, colour: str = INK) -> None:
        self.plot(box, (0, 1), (0, 1)).text((0, 0.5), text, colour)

    def gauge(self, box: tuple[int, int, int, int], text: str, share: float, colour: str) -> None:
        """A bar, filled to `share`, under a caption."""
        plot = self.plot(box, (0, 1), (0, 1))
        plot.text((0, 0.72), text)
        plot.box((0, 1), (0, 0.35), PALE)
        if share > 0:
            plot.box((0, share), (0, 0.35), colour)

    def flattened(self) -> Image.Image:
        sheet = Image.new("RGB", self._size, PAPER)
        for layer, corner in self._layers:
            sheet.paste(layer, corner)
        return sheet.reduce(_FINE)


def _draw_observations(canvas: Canvas, names: Sequence[str], history: Sequence[Moment]) -> None:
    """For a task with no drawing: its first entries, over the latest steps."""
    shown = np.array([moment.observation[:_MOST_CURVES] for moment in history[-_CURVE_STEPS:]])
    height = HEIGHT // shown.shape[1]
    for row, (name, values) in enumerate(zip(names, shown.T, strict=False)):
        canvas.label((8, row * height, 160, height), f"{name[:14]} {values[-1]:.3g}")
        reach, box = 0.05 * np.ptp(values) + 1e-6, (170, row * height + 3, WIDTH - 178, height - 6)
        plot = canvas.plot(
            box, (0, _CURVE_STEPS), (values.min() - reach, values.max() + reach), PALE
        )
        plot.line(np.column_stack([np.arange(len(values)), values]), BLUE, 1.5)


def picture(task_name: str, task: Any, scene: Any, history: Sequence[Moment]) -> Image.Image:
    """The episode at the last moment of `history`. The scene may be from later in that episode."""
    canvas = Canvas()
    if name := TASKS[task_name].drawing:
        resolve(name)(canvas, task, scene, history)
    elif hasattr(task, "draw"):
        task.draw(canvas, history)
    else:
        _draw_observations(canvas, task.observation_names, history)
    return canvas.flattened()
