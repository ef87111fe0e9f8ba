"""What a task says about a place where it can be disturbed."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Channel:
    names: tuple[str, ...]  # of its components
    level: float  # a steady offset that troubles a plain controller
    usual: tuple[str, ...] | None = None  # the components disturbed unless told; None for all
    sizes: Mapping[str, float] = field(default_factory=dict)  # at level 1, where that is not 1
    sweeps: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # levels, by kind
    hard: Mapping[str, float] = field(default_factory=dict)  # the most to train under, by kind
    ramps_alternate: bool = False  # in sign, from one component to the next
