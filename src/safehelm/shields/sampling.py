"""Flying a task's trial at random, to learn where each cell of its grids leads."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from safehelm.core import devices, noise
from safehelm.core.acting import Decision
from safehelm.core.choices import Categorical
from safehelm.core.episodes import ENDLESS, Stream
from safehelm.core.errors import SafehelmError
from safehelm.core.fleet import Fleet
from safehelm.core.lanes import Transition
from safehelm.core.rollout import Rollout
from safehelm.core.safety import RIGGED, Grid, Safety
from safehelm.core.spaces import Continuous
from safehelm.shields.levels import Levels

_LANES, _ROUNDS = 544, 256


class Steps(NamedTuple):
    """Sampled steps, as one grid sees them."""

    cell: np.ndarray
    margin: np.ndarray  # the least that the constraint had in the step
    situation: np.ndarray  # the row of `situations` that the step led to
    situations: np.ndarray  # (rows, actions): the cell that each action has there


class _Explorer(eqx.Module):
    """Draws actions, and remembers every action's cell in every grid."""

    safety: Safety = eqx.field(static=True)
    grids: tuple[Grid, ...] = eqx.field(static=True)

    def __call__(self, observations: Array, keys: Array, memory: Any = None) -> Decision:
        safety, zeros = self.safety, jnp.zeros(len(observations))
        weights = np.array(safety.weights or [1] * len(self.grids[0].modes), np.float32)
        choices = Categorical(zeros[:, None] + np.log(weights))
        action = choice = choices.likeliest(choices.noise(keys))
        if isinstance(actions := safety.trial.actions, Continuous):
            blur = jax.vmap(lambda key: noise.uniform(noise.subkey(key, 0), len(actions.names)))
            action = Levels(actions, safety.levels).action(choice, 2 * blur(keys) - 1)
        cells, no = [grid.cells(observations).T for grid in self.grids], zeros > 0
        return Decision(action, action, choice, zeros, zeros, no, None, zeros, no, no, cells)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows and where each row is among them; hashing is far quicker than sorting."""
    factors = np.random.default_rng(0).integers(2**63, size=rows.shape[1])
    hashes = np.einsum("ij,j->i", rows, factors)
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    return rows[firsts], places.astype(np.int32)


def _joined(parts: list[Steps]) -> Steps:
    cells, margins, situations, tables = zip(*parts, strict=True)
    table, places = _distinct(np.concatenate(tables))
    starts = np.cumsum([0, *map(len, tables[:-1])])
    following = [places[start + own] for start, own in zip(starts, situations, strict=True)]
    return Steps(np.concatenate(cells), np.concatenate(margins), np.concatenate(following), table)


def _batches(safety: Safety, grids: tuple[Grid, ...], seed: int) -> Iterator[Any]:
    def keep(batch: Transition) -> Any:
        outcome, choice = batch.outcome, batch.decision.learned[..., None]
        cells = [jnp.take_along_axis(each, choice, -1)[..., 0] for each in batch.decision.memory]
        usable = batch.valid & jnp.logical_not(outcome.counts.get(RIGGED, False))
        return usable, outcome.failed, outcome.margins, cells, batch.next_memory

    count = max(n for n in (1, 2, 4, 8) if n <= devices.available())
    explorer = _Explorer(safety, grids)
    fleet = Fleet(Rollout(safety.trial, _LANES // count), count, _ROUNDS, explorer, keep)
    schedule = fleet.schedule(Stream.DERIVING.key(seed), ENDLESS)
    lanes = fleet.open(explorer, schedule)
    while True:
        lanes, batch = fleet.collect(explorer, schedule, lanes)
        yield jax.device_get(batch)


def sample(safety: Safety, count: int, seed: int) -> dict[tuple[str, Grid], Steps]:
    """About `count` steps, for each constraint and each of its grids."""
    wanted = [(h.constraint, grid) for h in safety.hazards for grid in (h.grid, h.finer) if grid]
    parts: list[list[Steps]] = [[] for _ in wanted]
    batches = _batches(safety, tuple(grid for _, grid in wanted), seed)
    while count > 0:
        usable, failed, margins, cells, following = next(batches)
        count -= usable.sum()
        for name, values in margins.items():
            if np.isnan(values[usable]).any():
                raise SafehelmError(f"the margin {name!r} was NaN in a step sampled for the shield")
        for index, (name, grid) in enumerate(wanted):
            # A step that another constraint cut short says nothing about this one.
            kept = usable & (~failed | (margins[name] <= 0))
            narrow = np.min_scalar_type(grid.size)
            table, places = _distinct(following[index][kept].astype(narrow))
            parts[index].append(Steps(cells[index][kept], margins[name][kept], places, table))
    return {key: _joined(parts.pop(0)) for key in wanted}
