"""Building a scene: searching the orbit, segment by segment, for windows, passes and eclipses."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from safehelm.core import devices
from safehelm.core.fusion import apart, as_one_kernel, staged
from safehelm.core.indexing import first_true
from safehelm.core.trees import blank, put_in_turn, take
from safehelm.tasks.satellite import access
from safehelm.tasks.satellite.access import Intervals, Sites
from safehelm.tasks.satellite.bits import WORD
from safehelm.tasks.satellite.constants import (
    EARTH_RADIUS_M,
    LONGEST_STEP_S,
    LOOKAHEAD_S,
    NEVER_S,
    SLOTS,
    TICK_S,
)
from safehelm.tasks.satellite.earth import Instant, ground_velocity
from safehelm.tasks.satellite.orbit import (
    LEAD_NODES,
    NODE_TIMES_S,
    SEGMENT_NODES,
    SEGMENT_S,
    SEGMENT_TICKS,
    OrbitSource,
    Track,
)
from safehelm.tasks.satellite.scene import (
    FLOWN_SEGMENTS,
    LAST_START_S,
    OFF_NADIR_SINE,
    SUN_SINE,
    TIME_LIMITS,
    Coverage,
    Scene,
    Sky,
)
from safehelm.tasks.satellite.vectors import Vec3
from safehelm.tasks.satellite.windows import table_of

_FEWEST_SEGMENTS = 6  # to see the density bins and the next eclipse from the last flown moment
MOST_SEGMENTS = math.ceil((FLOWN_SEGMENTS * SEGMENT_S + LOOKAHEAD_S) / SEGMENT_S)
_LONGEST_WINDOW_S = 1200.0  # from the highest orbit, down to the lowest elevation
_BLOCK = 64  # candidates refined at a time


class Request(NamedTuple):
    """What to build a scene for."""

    epoch: Instant
    start_tick: Array
    cursor: Array
    now_s: Array
    end_s: Array  # of the episode
    targets: Array
    wanted: Array  # a flag per target: it needs windows
    available: Array  # a flag per target: it is on offer now
    camera_elevation_rad: Array
    stations: Sites
    eccentricity: float  # at most
    least_sun_sine: Array | None

    @property
    def own_targets(self) -> bool:
        """They lie on the ellipsoid, and have time limits."""
        return self.targets.shape[1] > 4


class _Found(NamedTuple):
    """The columns from which a `Table` is made, with a block of spare rows."""

    target: Array
    opens: Array
    closes: Array
    earlier: Array
    latest: Array


class _Search(NamedTuple):
    segment: Array
    cursor: Array
    cursors: Array
    cubics: Array
    passes: Intervals
    eclipses: Intervals
    rows: Array  # windows found, including any that did not fit
    table: _Found
    windows_of: Array  # per target
    beyond: Array  # available windows that close after the flown span


def table_rows(targets: int, hidden: int) -> int:
    """Enough for an hour's windows of all `targets`, and for full slots past the `hidden` ones."""
    return -(-(targets + hidden * MOST_SEGMENTS + 8 * SLOTS) // WORD) * WORD


def unbuilt(targets: Array, cursor: Array, stations: int, rows: int) -> Scene:
    """A scene that holds only what `build` starts from."""
    column, passes = jnp.zeros(rows), jnp.zeros(_passes_kept(stations))
    numbers, latest = column.astype(jnp.int32), jnp.zeros(len(targets), jnp.int32)
    return Scene(
        targets=targets,
        cursors=jnp.stack([cursor] * FLOWN_SEGMENTS),
        cubics=jnp.zeros((FLOWN_SEGMENTS * SEGMENT_NODES, 12)),
        windows=blank(jax.eval_shape(table_of, targets, numbers, column, column, numbers, latest)),
        passes=Intervals(passes, passes),
        pass_stations=passes.astype(jnp.int32),
        contacts=Intervals(passes, passes),
        eclipses=Intervals(*jnp.zeros((2, _FEWEST_SEGMENTS))),
    )


def _passes_kept(stations: int) -> int:
    return stations * (FLOWN_SEGMENTS + 1) + 1


def build(source: OrbitSource, request: Request, rows: int) -> tuple[Scene, Coverage]:
    """Search segment after segment until the slots can be filled all through the flown span."""
    flown_s = jnp.minimum(request.end_s, LAST_START_S + LONGEST_STEP_S)
    horizon_s = jnp.maximum(flown_s, request.now_s) + LOOKAHEAD_S

    def unfinished(search: _Search) -> Array:
        spare = 2 * search.windows_of.max() + 4  # for targets that get imaged before then
        few_windows = (search.beyond < SLOTS + spare) & (search.rows < rows)
        no_pass = ~((search.passes.closes > flown_s) & (search.passes.closes < NEVER_S)).any()
        within = search.segment * SEGMENT_S < horizon_s
        return (search.segment < _FEWEST_SEGMENTS) | (within & (few_windows | no_pass))

    places = Vec3(*apart(lambda rows: tuple(rows.T[:3]), request.targets))

    def step(search: _Search) -> _Search:
        start = request.epoch.after(request.start_tick + search.segment * SEGMENT_TICKS)
        sky = as_one_kernel(lambda: staged(Sky.at)(start, 1))
        flown = source(search.cursor, sky.earth, sky.sun_m(jnp.float32(SEGMENT_S / 2)))
        search, candidates, found, blocks = as_one_kernel(
            lambda: _search_segment(request, sky, flown, places, horizon_s, search)
        )
        order = _closing_order(found.closes, blocks)
        return as_one_kernel(lambda: _append(search, request, candidates, found, order, flown_s))

    search = lax.while_loop(unfinished, step, _empty_search(request, rows))

    *columns, latest = search.table
    found, searched_s = (
        _Found._make((*(x[:rows] for x in columns), latest)),
        search.segment * SEGMENT_S,
    )
    complete_s = jnp.minimum(searched_s, found.closes[-1])
    if request.own_targets:
        # A deadline can cut a window back into the segment before the one that finds it.
        unseen_s = jnp.minimum(searched_s, (complete_s // SEGMENT_S + 1) * SEGMENT_S)
        found = _by_closing(found)
        complete_s = jnp.minimum(complete_s, unseen_s - _LONGEST_WINDOW_S)
    table = table_of(request.targets, *found)
    coverage = Coverage(
        complete_s=complete_s,
        exhaustive=(searched_s >= horizon_s) & (search.rows <= rows),
        most_windows=search.windows_of.max(),
    )
    contacts = _sort_passes(search.passes)
    eclipses = Intervals(*(edge[:_FEWEST_SEGMENTS, 0] for edge in search.eclipses))
    cursors, cubics = search.cursors[:FLOWN_SEGMENTS], search.cubics[:FLOWN_SEGMENTS]
    scene = Scene(request.targets, cursors, cubics.reshape(-1, 12), table, *contacts, eclipses)
    return scene, coverage


def _by_closing(found: _Found) -> _Found:
    order = jnp.argsort(found.closes)
    new_row = jnp.argsort(order)
    earlier, latest = (jnp.where(row < 0, -1, new_row[row]) for row in found[3:])
    return _Found._make((*take((*found[:3], earlier), order), latest))


def _empty_search(request: Request, rows: int) -> _Search:
    def never(*shape: int) -> Array:
        return jnp.full(shape, NEVER_S, jnp.float32)

    stations, targets, room = len(request.stations.up.x), len(request.targets), rows + _BLOCK
    numbers = jnp.zeros(room, jnp.int32)
    latest = jnp.full(targets, -1, jnp.int32)
    return _Search(
        segment=jnp.int32(0),
        cursor=request.cursor,
        cursors=jnp.zeros((FLOWN_SEGMENTS + 1, *request.cursor.shape), request.cursor.dtype),
        cubics=jnp.zeros((FLOWN_SEGMENTS + 1, SEGMENT_NODES, 12)),
        passes=Intervals(never(MOST_SEGMENTS, stations), never(MOST_SEGMENTS, stations)),
        eclipses=Intervals(never(MOST_SEGMENTS, 1), never(MOST_SEGMENTS, 1)),
        rows=jnp.int32(0),
        table=_Found(numbers, never(room), never(room), numbers, latest),
        windows_of=jnp.zeros(targets, jnp.int32),
        beyond=jnp.int32(0),
    )


@staged
def _tracks(position: Vec3, velocity: Vec3, sky: Sky) -> tuple[Array, Array]:
    frame = sky.earth.frame(jnp.asarray(NODE_TIMES_S))
    ground = Track.through(frame.inward(position), ground_velocity(frame, position, velocity))
    return Track.through(position, velocity).cubics, ground.cubics


def _search_segment(
    request: Request,
    sky: Sky,
    flown: tuple[Vec3, Vec3, Array],
    places: Vec3,
    horizon_s: Array,
    search: _Search,
) -> tuple[_Search, Array, Intervals, Array]:
    """Also the targets that might be in view, their windows, and how many blocks those fill."""
    segment = search.segment
    offset_s = segment * SEGMENT_S
    position, velocity, cursor = flown
    cubics = _tracks(position, velocity, sky)
    track, ground_track = (Track(c, float(NODE_TIMES_S[0]), len(c)) for c in cubics)
    episode_start_s = -request.start_tick * TICK_S

    def shifted(found: Intervals) -> Intervals:
        opens, closes = found.opens + offset_s, found.closes + offset_s
        keep = (closes > request.now_s) & (closes <= horizon_s)
        opens = jnp.maximum(opens, episode_start_s)
        return Intervals(jnp.where(keep, opens, NEVER_S), jnp.where(keep, closes, NEVER_S))

    def noted(so_far: Intervals, found: Intervals) -> Intervals:
        return Intervals(
            *(
                a.at[segment].set(b, mode="clip")
                for a, b in zip(so_far, shifted(found), strict=True)
            )
        )

    def limited(found: Intervals, usable: Intervals) -> Intervals:
        return access.within(found, Intervals(*(x + episode_start_s - offset_s for x in usable)))

    stations = request.stations
    flights = access.overflights(ground_track, stations, request.eccentricity)
    passes = access.passes(ground_track, stations, *flights)
    passes = passes if stations.usable is None else limited(passes, stations.usable)
    stored = jnp.minimum(segment, FLOWN_SEGMENTS)  # later segments land in a spare row
    search = search._replace(
        segment=segment + 1,
        cursor=cursor,
        cursors=search.cursors.at[stored].set(search.cursor),
        cubics=search.cubics.at[stored].set(track.cubics[LEAD_NODES:][:SEGMENT_NODES]),
        passes=noted(search.passes, passes),
        eclipses=noted(search.eclipses, staged(access.eclipse)(track, sky.sun_m)),
    )

    def sites_at(places: Vec3) -> Sites:
        if request.own_targets:
            return Sites.on_ellipsoid(places * EARTH_RADIUS_M, request.camera_elevation_rad)
        return Sites(places, EARTH_RADIUS_M, request.camera_elevation_rad)

    abeam_s, likely = access.overflights(ground_track, sites_at(places), request.eccentricity)
    likely &= request.wanted
    room = _BLOCK * 2 ** max(0, math.ceil(math.log2(len(likely) / _BLOCK)))
    candidates, blocks = first_true(likely, room), -(-likely.sum() // _BLOCK)

    def refine(block: Array, so_far: Intervals) -> Intervals:
        target = lax.dynamic_slice_in_dim(candidates, block * _BLOCK, _BLOCK)
        up, guess_s = apart(take, (places, abeam_s), target)
        chosen, least_sun_sine = sites_at(up), request.least_sun_sine
        columns = take(request.targets, target).T
        if len(columns) > SUN_SINE:
            chosen = chosen._replace(off_nadir_sine=columns[OFF_NADIR_SINE])
            least_sun_sine = columns[SUN_SINE]
        found = access.passes(ground_track, chosen, guess_s, target < len(likely))
        if request.own_targets:
            found = limited(found, Intervals(*columns[TIME_LIMITS]))
        if least_sun_sine is not None:
            lit = sky.sun_sine(chosen.up, jnp.stack(found)).min(axis=0) >= least_sun_sine
            found = Intervals(*(jnp.where(lit, edge, NEVER_S) for edge in found))
        found = shifted(found)
        last = search.table.latest[target]
        repeated = (last >= 0) & (search.table.closes[last] > found.opens)  # in the overlap
        closes = found.closes if request.own_targets else jnp.maximum(found.closes, offset_s)
        closes = jnp.where(repeated, NEVER_S, closes)
        pairs = zip(so_far, (found.opens, closes), strict=True)
        return Intervals(*(lax.dynamic_update_slice(a, b, (block * _BLOCK,)) for a, b in pairs))

    none = jnp.full(room, NEVER_S, jnp.float32)
    found = lax.fori_loop(0, blocks, refine, Intervals(none, none))
    return search, candidates, found, blocks


def _closing_order(closes: Array, blocks: Array) -> Array:
    """Sort no more than the blocks in use, rounded up to a power of two."""

    def sort(size: int) -> Array:
        keys = lax.bitcast_convert_type(closes[:size], jnp.int32)  # ordered like positive floats
        return jnp.pad(jnp.argsort(keys), (0, len(closes) - size))

    if devices.on_gpu():  # where scenes are built in batches, which would take every branch
        return sort(len(closes))
    sizes = [_BLOCK << power for power in range((len(closes) // _BLOCK).bit_length())]
    fitting = (jnp.array(sizes) < blocks * _BLOCK).sum()
    return lax.switch(fitting, [functools.partial(sort, size) for size in sizes])


def _append(
    search: _Search,
    request: Request,
    candidates: Array,
    found: Intervals,
    order: Array,
    flown_s: Array,
) -> _Search:
    """Add a segment's windows to the table, as far as they fit."""
    rows, new = len(search.table.closes) - _BLOCK, (found.closes < NEVER_S).sum()

    def add(block: Array, carry: tuple[_Found, Array, Array]) -> tuple[_Found, Array, Array]:
        table, windows_of, beyond = carry
        rank = block * _BLOCK + jnp.arange(_BLOCK)
        row = search.rows + rank
        chosen = lax.dynamic_slice_in_dim(order, block * _BLOCK, _BLOCK)
        real = (rank < new) & (row < rows)
        target = jnp.where(real, candidates[chosen], 0)
        closes = jnp.where(real, found.closes[chosen], NEVER_S)
        owner = jnp.where(real, target, len(windows_of))

        def written(column: Array, values: Array) -> Array:
            return lax.dynamic_update_slice(column, values, (row[0],))

        table = table._replace(
            target=written(table.target, target),
            opens=written(table.opens, found.opens[chosen]),
            closes=written(table.closes, closes),
            earlier=written(table.earlier, table.latest[target]),
        )
        latest, windows_of = put_in_turn(
            (table.latest, windows_of), owner, (row, windows_of[target] + 1)
        )
        beyond += (real & (closes > flown_s) & request.available[target]).sum()
        return table._replace(latest=latest), windows_of, beyond

    blocks = -(-jnp.clip(rows - search.rows, 0, new) // _BLOCK)
    start = (search.table, search.windows_of, search.beyond)
    table, windows_of, beyond = lax.fori_loop(0, blocks, add, start)
    return search._replace(
        rows=search.rows + new, table=table, windows_of=windows_of, beyond=beyond
    )


def _sort_passes(found: Intervals) -> tuple[Intervals, Array, Intervals]:
    """The passes that a flown moment can see next, their stations, and the contacts they make."""
    count = found.closes.shape[1]
    kept, owners = _passes_kept(count), jnp.arange(found.closes.size) % count
    columns = lax.sort((found.closes.ravel(), found.opens.ravel(), owners), num_keys=1)
    closes, opens, owners = (column[:kept] for column in columns)
    earliest = lax.cummin(opens, reverse=True)  # of this pass and all that close later
    ends_contact = (closes < jnp.append(earliest[1:], NEVER_S)) & (closes < NEVER_S)
    last = first_true(ends_contact, kept)
    first = jnp.append(0, last[:-1] + 1)
    contacts = (jnp.where(last < kept, edge, NEVER_S) for edge in (earliest[first], closes[last]))
    return Intervals(opens, closes), owners, Intervals(*contacts)
