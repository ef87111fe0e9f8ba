"""What a schedule is asked for."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from safehelm.core.errors import InputError, unknown
from safehelm.core.settings import Real, Settings, Share
from safehelm.core.sheets import normalise_name
from safehelm.core.times import EndTime, Time


def _as_names(value: Any) -> Any:
    names = [value] if isinstance(value, str | int) else value
    return list(map(normalise_name, names)) if isinstance(names, list | tuple) else names


class Outage(Settings):
    station: str
    start: Time | None = None
    end: EndTime | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.end <= self.start:
            raise InputError(f"the outage of {self.station} does not end after its start")
        return self


class Present(Settings):
    """The spacecraft at the start. It is at rest, and faces the Sun unless told."""

    battery: Share = 0.8
    buffer: Share = 0.0
    wheels_rpm: tuple[Real, Real, Real] = (0.0, 0.0, 0.0)
    attitude_mrp: tuple[Real, Real, Real] | None = None  # of the body, in J2000
    imaged: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = ()
    outages: tuple[Outage, ...] = Field((), max_length=1000)

    def check_names(self, targets: list[str], stations: list[str]) -> None:
        counts = Counter(targets)
        for name in self.imaged:
            if not counts[name]:
                raise InputError(f"state.imaged: there is no target {name!r}")
            if counts[name] > 1:
                raise InputError(f"state.imaged: {counts[name]} targets are named {name!r}")
        for outage in self.outages:
            if outage.station not in stations:
                raise unknown("station", outage.station, stations)


class Request(Settings):
    start: Time | None = None  # the orbit's epoch, or else now
    hours: Real = Field(24.0, ge=0.01, le=14 * 24)
    state: Present = Present()
    repair: bool = True  # where the policy would fail, go back and rest instead
    element_days: Real = Field(14.0, gt=0)  # how far from their epoch elements are trusted

    @classmethod
    def read(cls, data: Any, section: str = "") -> Self:
        return super().read({**data, "state": Present.read(data.get("state", {}), "state")})
