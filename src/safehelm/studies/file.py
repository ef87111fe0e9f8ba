"""A study file, checked for its form."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from safehelm.core.errors import InputError, unknown
from safehelm.core.plain_data import Data, dotted, merge, merge_settings, read_toml
from safehelm.core.settings import Real, Seed, Settings, Several, Whole
from safehelm.studies import shipped

MOST_CELLS = 20_000
_Name = Annotated[str, Field(min_length=1, max_length=200)]
_QUICK = {"steps": 50_000, "episodes": 32}


class Variant(NamedTuple):
    name: str
    factors: Data  # its values from the grid
    settings: Data


def _expand_settings(table: Any) -> Any:
    """Expand the shorthands in a table's `settings`, before it is merged with its quick form."""
    if isinstance(table, Mapping) and isinstance(table.get("settings"), Mapping):
        return {**table, "settings": merge_settings(table["settings"])}
    return table


class Block(Settings):
    """Settings, as `--set` takes them, multiplied by every mix of the grid's values."""

    name: _Name | None = None
    settings: Data = Field({})
    grid: Data = Field({})
    skip: bool = False

    @classmethod
    def within(cls, data: Any, place: str, quick: bool) -> Self:
        if not isinstance(data, Mapping):
            raise InputError(f"{place} should be a table, begun by [[{place.split('[')[0]}]]")
        own = _expand_settings({k: v for k, v in data.items() if k != "quick"})
        changes = _expand_settings(data.get("quick", {}))
        block = cls.read(own, place)
        cls.read(changes, f"{place}.quick")
        if quick:  # a quick grid replaces the full one
            block = cls.read(merge(own | {"grid": changes.get("grid", block.grid)}, changes), place)
        for key, values in dotted(block.grid).items():
            if not isinstance(values, list) or not values:
                raise InputError(f"{place}.grid.{key} should be a list of values")
        return block

    @property
    def size(self) -> int:
        return 0 if self.skip else math.prod(map(len, dotted(self.grid).values()))

    def variants(self, usual_name: str) -> list[Variant]:
        axes, found = dotted(self.grid), []
        for values in itertools.product(*axes.values()) if self.size else ():
            factors = dict(zip(axes, values, strict=True))
            labels = [
                x if isinstance(x, str) else f"{key.split('.')[-1]}={str(x).lower()}"
                for key, x in factors.items()
            ]
            name = ", ".join([*filter(None, [self.name]), *labels]) or usual_name
            found.append(Variant(name, factors, self.settings))
        return found


class Arm(Block):
    """Something to compare: a training, repeated for each seed, or a baseline."""

    task: str | None = None
    algo: str | None = None
    baseline: str | None = None
    shield: str | None = None
    steps: Whole | None = None
    inherit: bool = True  # the study's own `settings`

    @property
    def usual_name(self) -> str:
        if self.baseline and self.baseline.lower().endswith(".onnx"):
            return Path(self.baseline).name  # `read_toml` has made the path absolute
        return self.baseline or self.algo or "ppo"


class Test(Block):
    arms: Several[str] | None = None  # by the names of their blocks; all unless given
    episodes: Whole | None = None
    shield: str | None = None
    on: str | None = None
    checkpoints: bool = False  # test each run at every point where its training tested it


class Resources(Settings):
    """Of each cell, on Ray. Locally, cells with any `gpus` share the first GPU."""

    cpus: Real = Field(1.0, gt=0, le=1024)
    gpus: Real = Field(0.0, ge=0, le=16)
    retries: Whole = Field(2, ge=0, le=100)  # after its worker dies; locally too


class Study(Settings):
    title: _Name
    question: str = ""
    task: str | None = None
    seeds: Annotated[Whole, Field(ge=1, le=1000)] | tuple[Seed, ...] = 3
    settings: Data = Field({})  # of every training
    resources: Resources = Resources()
    arm: tuple[Arm, ...] = Field(min_length=1)
    evaluate: tuple[Test, ...] = ()
    stress: tuple[Test, ...] = ()

    @classmethod
    def from_file(cls, path: Path, quick: bool) -> Self:
        data: Data = {"title": path.stem} | _expand_settings(read_toml(path))
        changes = _expand_settings(data.pop("quick", {}))
        if not isinstance(changes, Mapping) or changes.keys() - {"seeds", "settings"}:
            raise InputError("quick is a table of seeds and settings")
        steps = dotted(changes).get("settings.steps")
        if quick:
            data |= merge({"seeds": 2, "settings": data.get("settings", {})}, changes)
        if data.get("seeds") == []:
            raise InputError("seeds = []: give a number of seeds, or list at least one")
        for key, kind in (("arm", Arm), ("evaluate", Test), ("stress", Test)):
            blocks = data.get(key, [])
            if not isinstance(blocks, list):
                raise InputError(f"{key} is a list of tables; begin each with [[{key}]]")
            data[key] = [
                kind.within(_shrunk(one, kind, steps) if quick else one, f"{key}[{number}]", quick)
                for number, one in enumerate(blocks, 1)
            ]
        data["resources"] = Resources.read(data.get("resources", {}), "resources")
        if not data["arm"] and not data.keys() - cls.model_fields.keys():
            raise InputError("a study needs at least one [[arm]]")
        return cls.read(data)

    @property
    def seed_list(self) -> list[int]:
        listed = range(self.seeds) if isinstance(self.seeds, int) else self.seeds
        return list(dict.fromkeys(listed))


def _shrunk(block: Any, kind: type[Block], steps: Any) -> Any:
    """A quick form is short even where the file does not say. `steps` is from its [quick]."""
    if not isinstance(block, Mapping):
        return block
    key = "steps" if kind is Arm else "episodes"
    own = block.get(key)
    least = min(own, _QUICK[key]) if isinstance(own, int) else _QUICK[key]
    return {**block, key: steps or least if kind is Arm else least}


def locate(name: str | Path) -> Path:
    if isinstance(name, str) and name in shipped():
        return shipped()[name]
    if not Path(name).suffix and not Path(name).is_file():
        raise unknown("study", str(name), shipped())
    return Path(name)
