"""Learning the safety layer's models.

One step's action barely moves a constraint on position, so a model of the next margin warns too
late. These model the least margin ahead, with the task's backup controller acting after the step.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from safehelm.core import devices, folds, noise
from safehelm.core.arrays import named
from safehelm.core.devices import SHARED
from safehelm.core.episodes import Stream
from safehelm.core.forecast import Forecast
from safehelm.core.settings import LayerSettings
from safehelm.core.task import AnyTask, FixedStepTask
from safehelm.core.trainee import Figures, Trainee
from safehelm.core.trees import select
from safehelm.shields.layer import ConstraintModels, continuous_actions
from safehelm.shields.made import Made
from safehelm.shields.predictive import forecast_of, margins_ahead

_SAMPLES, _LANES = 2**18, 1000
_REDRAWN_SHARE, _RESTARTED_SHARE = 0.15, 0.02  # of the steps: a new action; a new episode
_STARTING, _ACTING, _STEPPING, _CHANCING = range(4)  # random streams
_DEEPEST = 0.25  # margins below zero are squeezed to this, since a lost run diverges
_UPDATES, _BATCH, _LEARNING_RATE, _GRADIENT_CLIP = 8000, 512, 5e-3, 1.0


def _examples(task: AnyTask, forecast: Forecast, key: Array, rounds: int) -> tuple[Array, Any]:
    """Observations along the edge of safety, and each constraint's terms there."""
    assert isinstance(task, FixedStepTask)
    params, actions = task.params, continuous_actions(task)
    entries = len(actions.names)
    units = np.concatenate([np.zeros((1, entries)), np.eye(entries), -np.eye(entries)], dtype="f4")
    probes = jnp.repeat(actions.from_unit(jnp.asarray(units))[:, None], _LANES, axis=1)

    def keys_for(number: Array | int, use: int) -> Array:
        return noise.subkeys(noise.subkey(noise.subkey(key, use), number), _LANES)

    def fresh(number: Array | int) -> tuple[Any, Array]:
        draws = jax.vmap(lambda key: noise.uniform(key, entries))(keys_for(number, _ACTING))
        state = jax.vmap(task.start, (None, 0))(params, keys_for(number, _STARTING))
        return state, actions.from_unit(2 * draws - 1)

    def one_round(carry: tuple[Any, Array], number: Array) -> Any:
        (state, held), keys = carry, keys_for(number, _STEPPING)
        seen = jax.vmap(task.view, (None, 0))(params, state)
        believed = jax.vmap(forecast.believed)(seen)
        ahead = margins_ahead(forecast, believed, probes)
        terms = {}
        for name, least in ahead.items():
            least = jnp.where(least < 0, _DEEPEST * jnp.tanh(least / _DEEPEST), least)
            middle, up, down = jnp.split(least, [1, 1 + entries], axis=1)
            terms[name] = jnp.concatenate([middle, (up - down) / 2], axis=1)
        lost = folds.least(least[:, 0] for least in ahead.values()) < 0
        action = select(lost, jax.vmap(forecast.backup)(believed), held)
        state, outcome = jax.vmap(task.step, (None, 0, 0, 0))(params, state, action, keys)
        chance = jax.vmap(lambda key: noise.uniform(key, 1)[0])(keys_for(number, _CHANCING))
        new_state, new_action = fresh(number + 1)
        over = outcome.terminated | outcome.truncated | (chance < _RESTARTED_SHARE)
        held = select(chance < _REDRAWN_SHARE, new_action, held)
        return (select(over, new_state, state), held), (seen, terms)

    found = lax.scan(one_round, fresh(0), jnp.arange(rounds))[1]
    return jax.tree.map(lambda leaf: leaf.reshape(-1, leaf.shape[-1]), found)


def _fitted(key: Array, seen: Array, terms: Array) -> tuple[ConstraintModels, Array]:
    """Also each term's root-mean-square error on a tenth of the lanes, which it never saw."""
    scales = terms.std(axis=0) + 1e-6
    spread = jnp.where(seen.std(axis=0) > 1e-6, seen.std(axis=0), jnp.inf)
    held_out = _LANES // 10

    def errors(models: ConstraintModels, rows: Array) -> Array:
        return models(seen[rows]) - jnp.moveaxis(terms[rows], 0, -1)

    def update(number: Array, trainee: Trainee) -> Trainee:
        draws = noise.bits(noise.subkey(key, number + 1), 2 * _BATCH).reshape(2, _BATCH)
        rows = draws[0] % (len(seen) // _LANES) * _LANES + held_out + draws[1] % (_LANES - held_out)

        def loss(models: ConstraintModels) -> tuple[Array, Figures]:
            return ((errors(models, rows) / scales[..., None]) ** 2).mean(), {}

        rate = _LEARNING_RATE * (1 - number / _UPDATES)
        return trainee.descended(trainee.gradient(loss)[0], rate, _GRADIENT_CLIP)

    untrained = ConstraintModels(noise.subkey(key, 0), seen.mean(axis=0), spread, scales)
    models = lax.fori_loop(0, _UPDATES, update, Trainee.of(untrained)).network
    unseen = jnp.arange(len(seen)).reshape(-1, _LANES)[:, :held_out].ravel()
    return models, jnp.sqrt((errors(models, unseen) ** 2).mean(axis=-1))


def make(task: AnyTask, settings: LayerSettings) -> Made:
    if task.settings.scenario:
        task = type(task)(task.settings.usual_scenario())  # type: ignore[call-arg]
    forecast = forecast_of(task, settings.horizon)
    rounds = (settings.samples or _SAMPLES) // _LANES

    def learn(key: Array) -> Any:
        seen, terms = _examples(task, forecast, noise.subkey(key, 0), rounds)
        models, errors = _fitted(noise.subkey(key, 1), seen, jnp.stack(list(terms.values()), 1))
        return models, dict(zip(terms, errors, strict=True))

    program = devices.spread(learn, devices.mesh(1), SHARED, SHARED)
    models, errors = program(Stream.DERIVING.key(settings.seed))
    facts = {"horizon": forecast.steps, "samples": rounds * _LANES}
    return Made(named(models), facts | {"errors": {n: e.tolist() for n, e in errors.items()}})
