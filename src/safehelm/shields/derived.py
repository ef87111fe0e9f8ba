"""The derived shields: tables over a task's safety variables, and how they are applied."""

import functools
import logging
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import folds
from safehelm.core.acting import Correction, Verdict
from safehelm.core.errors import InputError, unknown
from safehelm.core.fusion import as_one_kernel, staged
from safehelm.core.registry import declared
from safehelm.core.safety import Grid, Hazard, Safety
from safehelm.core.settings import DerivedSettings
from safehelm.core.spaces import Continuous
from safehelm.core.task import AnyTask
from safehelm.core.trees import compute_selected_rows, take
from safehelm.shields import synthesis
from safehelm.shields.levels import Levels
from safehelm.shields.made import Made
from safehelm.shields.sampling import sample

_REMEDY_LEAD = 2e-3  # in danger; without one, putting the remedy off would always look safer


def _get_cells(grid: Grid, observations: Array) -> tuple[Array, Array | float]:
    """Each action's cell and its `fallback_penalty`, shaped (batch, actions)."""

    @staged
    def compute_cells() -> tuple[Array, Array | None]:
        variables = grid.variables(observations)
        penalty = grid.fallback_penalty(*variables) if grid.fallback_penalty else None
        return grid.find_cells(variables), penalty

    cells, penalty = as_one_kernel(compute_cells) if grid.single_kernel else compute_cells()
    return cells.T, 0.0 if penalty is None else penalty.T


def _look_up(table: Array, cells: Array) -> Array:
    return take(jnp.asarray(table), cells.T).T  # a gather is fastest with the batch last


class HazardTables(NamedTuple):
    allowed: Array  # by cell of the hazard's grid
    danger: Array  # by cell of its finer grid, if it has one
    finer_allowed: Array | None = None


class DerivedShield(eqx.Module):
    tables: tuple[HazardTables, ...]
    hazards: tuple[Hazard, ...] = eqx.field(static=True)

    def __call__(self, observations: Array) -> Verdict:
        cells = [_get_cells(hazard.grid, observations)[0] for hazard in self.hazards]
        permits = [_look_up(t.allowed, x) for t, x in zip(self.tables, cells, strict=True)]
        has_finer_grid = any(hazard.finer for hazard in self.hazards)
        judge = self._refine_unsettled_rows if has_finer_grid else self._refine_verdict
        verdict = judge(observations, cells, permits)
        remedies = [hazard.remedy for hazard in self.hazards if hazard.remedy is not None]
        if not remedies:
            return verdict
        return verdict._replace(non_finite_fallback=jnp.full_like(verdict.fallback, remedies[0]))

    def _refine_unsettled_rows(
        self, observations: Array, cells: list[Array], permits: list[Array]
    ) -> Verdict:
        """Consult the finer grids only where the remedy or most actions are forbidden."""
        allowed, remedy = functools.reduce(jnp.logical_and, permits), self._get_remedy(permits)
        action_count = allowed.shape[1]
        remedies = remedy[:, None] == jnp.arange(action_count)
        unsettled = ~allowed.all(axis=1) & ~(allowed & remedies).any(axis=1)
        for tables, permitted in zip(self.tables, permits, strict=True):
            if tables.finer_allowed is not None:
                unsettled |= 2 * permitted.sum(axis=1) < action_count
        verdict = Verdict(allowed, jnp.maximum(remedy, 0))
        inputs = (observations, cells, permits)
        return compute_selected_rows(self._refine_verdict, unsettled, verdict, *inputs)

    def _get_remedy(self, permits: list[Array]) -> Array:
        """For each row, the remedy of the last hazard that forbids an action, or -1."""
        remedy = jnp.full(len(permits[0]), -1, jnp.int32)
        for hazard, permitted in zip(self.hazards, permits, strict=True):
            if hazard.remedy is not None:
                remedy = jnp.where(permitted.all(axis=1), remedy, hazard.remedy)
        return remedy

    def _refine_verdict(
        self, observations: Array, cells: list[Array], permits: list[Array]
    ) -> Verdict:
        """Add what the finer grids allow, and choose the fallback.

        That is the remedy or the least dangerous action, among the allowed ones if there are any.
        """
        dangers, permits = [], list(permits)
        for index, (tables, hazard) in enumerate(zip(self.tables, self.hazards, strict=True)):
            finer = hazard.finer
            ranked, penalty = _get_cells(finer, observations) if finer else (cells[index], 0.0)
            dangers.append(_look_up(tables.danger, ranked) + penalty)
            if tables.finer_allowed is not None:
                permits[index] |= _look_up(tables.finer_allowed, ranked)
        allowed = functools.reduce(jnp.logical_and, permits)
        remedies = self._get_remedy(permits)[:, None] == jnp.arange(allowed.shape[1])
        among_allowed = jnp.where(allowed, jnp.where(remedies, -1, sum(dangers)), jnp.inf)
        objections = sum(danger * ~ok for danger, ok in zip(dangers, permits, strict=True))
        cornered = ~folds.some(allowed)[:, None]
        scores = jnp.where(cornered, objections - _REMEDY_LEAD * remedies, among_allowed)
        return Verdict(allowed, folds.argmax(-scores))


class LevelledShield(eqx.Module):
    """For continuous actions. One whose nearest level is forbidden goes to the nearest allowed."""

    shield: DerivedShield
    levels: Levels = eqx.field(static=True)

    def __call__(self, observations: Array, actions: Array) -> Correction:
        verdict, distances = self.shield(observations), self.levels.distances(actions)
        fine = folds.pick(verdict.allowed, folds.argmax(-distances)) > 0
        other = folds.argmax(jnp.where(verdict.mask(), -distances, -jnp.inf))
        corrected = jnp.where(fine[:, None], actions, self.levels.action(other))
        return Correction(corrected, verdict.cornered())


@functools.lru_cache(maxsize=4)  # policies that share one share their compiled shield
def _safety_of(task: AnyTask) -> Safety:
    return declared(task, "safety", "a derived shield")


def _layout(grid: Grid) -> dict[str, Any]:
    return {"modes": grid.mode_names, "axes": [list(axis) for axis in grid.axes]}


def make(task: AnyTask, settings: DerivedSettings) -> Made:
    safety = _safety_of(task)
    usual = {hazard.constraint: hazard.limit for hazard in safety.hazards}
    for name in settings.limits.keys() - usual.keys():
        raise unknown("setting", f"shield.limits.{name}", (f"shield.limits.{n}" for n in usual))
    limits, level = usual | settings.limits, settings.risk or safety.risk
    horizon, samples = settings.horizon or safety.horizon, settings.samples or safety.samples
    ahead = settings.horizon or (
        safety.two_step_horizon if settings.kind == "two-step" else horizon
    )
    logging.getLogger(__name__).info(f"deriving the {settings.kind} shield from {samples:,} steps")
    sampled, hazards = sample(safety, samples, settings.seed), {}
    arrays: dict[str, np.ndarray] = {}
    for name, _, grid, finer, _ in safety.hazards:
        ranked = finer or grid
        danger = synthesis.danger(sampled[name, ranked], ranked.size + 1, limits[name], horizon)
        tables = {"danger": danger}
        for prefix, each in {"": grid, "finer_": finer}.items():
            if each:
                chain = synthesis.Chain(sampled[name, each], each.size + 1, limits[name])
                risk = synthesis.RISKS[settings.kind](chain, level, ahead, safety.recovery)
                tables |= {f"{prefix}risk": risk, f"{prefix}visits": chain.visits}
        arrays |= {f"{name}/{key}": table.astype(np.float32) for key, table in tables.items()}
        hazards[name] = {
            "limit": limits[name],
            "grid": _layout(grid),
            "ranked_on": _layout(ranked),
            "cells": grid.size,
            "visited_cells": int((tables["visits"] > 0).sum()),
            "allowed_cells": int((tables["risk"] < level).sum()),
        }
        if not hazards[name]["allowed_cells"]:
            raise InputError(
                f"no action is safe anywhere for {name!r}: this vehicle cannot keep a margin of "
                f"{limits[name]:g}, or {samples:,} samples cannot show a risk below {level:g}"
            )
    return Made(arrays, {"risk": level, "horizon": horizon, "samples": samples, "hazards": hazards})


def build(task: AnyTask, settings: DerivedSettings, made: Made) -> DerivedShield | LevelledShield:
    safety, stored = _safety_of(task), made.facts["hazards"]
    hazards = []
    for hazard in safety.hazards:
        ranked_on = stored.get(hazard.constraint, {}).get("ranked_on")
        retired = (grid for grid in safety.retired_grids if _layout(grid) == ranked_on)
        hazards.append(hazard._replace(finer=next(retired, hazard.finer)))
    layouts = {h.constraint: [_layout(h.grid), _layout(h.finer or h.grid)] for h in hazards}
    if layouts != {name: [each["grid"], each["ranked_on"]] for name, each in stored.items()}:
        raise InputError("this shield was derived for other safety variables than the task has now")

    def get_tables(name: str) -> HazardTables:
        level, finer_risk = made.facts["risk"], made.arrays.get(f"{name}/finer_risk")
        allowed, danger = made.arrays[f"{name}/risk"] < level, made.arrays[f"{name}/danger"]
        return HazardTables(allowed, danger, None if finer_risk is None else finer_risk < level)

    shield = DerivedShield(tuple(map(get_tables, layouts)), tuple(hazards))
    if isinstance(task.actions, Continuous):
        return LevelledShield(shield, Levels(task.actions, safety.levels))
    return shield
