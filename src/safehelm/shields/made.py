"""Shields that take work to make, and the file that holds one."""

from pathlib import Path
from typing import Any, NamedTuple

from safehelm.core import arrays
from safehelm.core.arrays import Stored
from safehelm.core.errors import InputError
from safehelm.core.plain_data import Data

FORMAT = 1


class Made(NamedTuple):
    arrays: dict[str, Any]
    facts: Data


class Recipe(NamedTuple):
    """All that decides what is made."""

    task: str
    vehicle: Data  # the task's settings, but for those of the scenario
    shield: Data  # the shield's, but for how it is applied
    model: str | None = None  # a digest of a user's task; older files have none

    def misfit(self, wanted: Recipe) -> str | None:
        """Why a shield made this way cannot stand in for the wanted one."""
        if self.task != wanted.task:
            return f"was made for {self.task}, not {wanted.task}"
        for section, own, other in zip(("task", "shield"), self[1:3], wanted[1:3], strict=True):
            for key in sorted(own.keys() | other.keys()):
                if own.get(key) != other.get(key):
                    have, want = (data.get(key, "the default") for data in (own, other))
                    return f"was made for {section}.{key} = {have}, not {want}"
        if self.model and wanted.model and self.model != wanted.model:
            return f"was made before {self.task} changed (or with another version of JAX)"
        return None


class ShieldFile(NamedTuple):
    recipe: Recipe
    made: Made

    @staticmethod
    def read(path: Path) -> ShieldFile:
        stored = Stored.read(path)
        stored_format = stored.notes.get("safehelm_shield_format")
        if stored_format is None:
            raise InputError(f"{path} is not a shield file; `safehelm shield` writes those")
        if stored_format != FORMAT:
            raise InputError(
                f"{path} has shield format {stored_format}; this safehelm reads only {FORMAT}"
            )
        recipe = Recipe(**stored.notes["recipe"])
        return ShieldFile(recipe, Made(stored.arrays, stored.notes["facts"]))

    def write(self, path: Path) -> None:
        recipe = {key: value for key, value in self.recipe._asdict().items() if value is not None}
        notes = {"recipe": recipe, "facts": self.made.facts}
        arrays.save(path, self.made.arrays, {"safehelm_shield_format": FORMAT} | notes)
