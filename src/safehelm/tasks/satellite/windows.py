"""The table of target windows, in order of closing, and what the agent sees of it.

The table stands for hours of flight. Which of its rows are still on offer is a bit set with running
totals, so a step costs the same however many targets have been imaged or are hidden.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from safehelm.core.indexing import count_up_to
from safehelm.tasks.satellite import bits
from safehelm.tasks.satellite.bits import WORD
from safehelm.tasks.satellite.constants import DENSITY_BIN_S, DENSITY_BINS, NEVER_S, SLOTS
from safehelm.tasks.satellite.vectors import Vec3


class Table(NamedTuple):
    """Times are seconds from the scene's start. Columns but the first are shaped (blocks, WORD)."""

    records: Array  # a row of `Windows` each, padded to 8 numbers, so that one read fetches it
    closes: Array
    priority: Array  # see `_whole_priority`
    earlier: Array  # the row of the same target's window before, or -1
    latest: Array  # per target, the row of its last window, or -1
    block_closes: Array  # the last closing time in each block

    @property
    def listed(self) -> Windows:
        return _unpacked(self.records)


class Offer(NamedTuple):
    """The rows whose targets are visible and not yet imaged."""

    rows: Array  # a bit set: a word for each block
    size: Array  # how many there are up to the end of each block
    priority: Array  # likewise

    @staticmethod
    def none(rows: int) -> Offer:
        zeros = jnp.zeros(rows // WORD, jnp.uint32)
        return Offer(zeros, zeros.astype(jnp.int32), zeros)


class Windows(NamedTuple):
    target: Array  # -1 if nothing at all is on offer
    opens: Array
    closes: Array
    priority: Array
    place: Vec3  # Earth-fixed, in Earth radii


def _unpacked(records: Array) -> Windows:
    x, y, z, priority, opens, closes, target = (records[..., column] for column in range(7))
    return Windows(target.astype(jnp.int32), opens, closes, priority, Vec3(x, y, z))


def table_of(
    targets: Array, target: Array, opens: Array, closes: Array, earlier: Array, latest: Array
) -> Table:
    """From a scene's `targets` and flat columns."""
    times = jnp.stack([opens, closes, target.astype(jnp.float32), closes], axis=1)
    records = jnp.concatenate([targets[target, :4], times], axis=1)
    priority = _whole_priority(records[:, 3], len(target))
    closes, priority, earlier = (c.reshape(-1, WORD) for c in (closes, priority, earlier))
    return Table(records, closes, priority, earlier, latest, closes[:, -1])


def _priority_unit(rows: int) -> float:
    return 2.0 ** (rows.bit_length() - 32)


def _whole_priority(priority: Array, rows: int) -> Array:
    """Priorities from 0 to 1 as integers, whose running totals are exact and fit 32 bits."""
    return jnp.round(priority / _priority_unit(rows)).astype(jnp.uint32)


def _place(row: Array) -> tuple[Array, Array]:
    return row >> 5, row & (WORD - 1)


def offer_of(table: Table, available: Array) -> Offer:
    """`available` has a flag per target."""
    offered = available[table.listed.target].reshape(-1, WORD) & (table.closes < NEVER_S)
    rows, priority = bits.pack(offered), jnp.where(offered, table.priority, 0).sum(axis=1)
    return Offer(rows, jnp.cumsum(bits.count(rows)), jnp.cumsum(priority))


def toggle(table: Table, offer: Offer, target: Array, change: int) -> Offer:
    """Withdraw (-1) a target's windows, or offer (+1) a hidden one's. Target -1 changes nothing."""
    blocks = len(offer.rows)

    def flip(carry: tuple[Array, Offer]) -> tuple[Array, Offer]:
        row, offer = carry
        later = jnp.arange(blocks) >= _place(row)[0]
        priority = jnp.where(later, table.priority[_place(row)], 0)
        offer = Offer(
            offer.rows ^ bits.only(row, blocks),
            offer.size + change * later,
            offer.priority + priority if change > 0 else offer.priority - priority,
        )
        return table.earlier[_place(row)], offer

    last = jnp.where(target >= 0, table.latest[target], -1)
    return lax.while_loop(lambda carry: carry[0] >= 0, flip, (last, offer))[1]


def _rest_of_block(table: Table, offer: Offer, seconds: Array) -> tuple[Array, Array]:
    """The block in which a time falls, and flags for its rows on offer that close after it."""
    block = count_up_to(table.block_closes, len(offer.rows) - 1, seconds)
    return block, bits.unpack(offer.rows[block]) & (table.closes[block] > seconds[..., None])


def _count_closed(table: Table, offer: Offer, now_s: Array) -> Array:
    block, rest = _rest_of_block(table, offer, now_s)
    return offer.size[block] - rest.sum()


def count_upcoming(table: Table, offer: Offer, now_s: Array) -> Array:
    return offer.size[-1] - _count_closed(table, offer, now_s)


def _slot_rows(table: Table, offer: Offer, now_s: Array, slots: Array) -> tuple[Array, Array]:
    """The rows in these slots, the last one repeated if too few; and whether there are any."""
    closed = _count_closed(table, offer, now_s)
    rank = jnp.minimum(closed + slots, offer.size[-1] - 1)
    block = count_up_to(offer.size, len(offer.rows) - 1, rank)
    word = offer.rows[block]
    place = bits.member(word, rank - offer.size[block] + bits.count(word))
    return block * WORD + place, closed < offer.size[-1]


def _windows(table: Table, rows: Array, real: Array) -> Windows:
    target, opens, closes, priority, place = _unpacked(table.records[rows])
    opens, closes = (jnp.where(real, edge, NEVER_S) for edge in (opens, closes))
    return Windows(jnp.where(real, target, -1), opens, closes, jnp.where(real, priority, 0), place)


def slots(table: Table, offer: Offer, now_s: Array) -> Windows:
    return _windows(table, *_slot_rows(table, offer, now_s, jnp.arange(SLOTS)))


def next_window(table: Table, offer: Offer, now_s: Array, slot: Array) -> Windows:
    """The earliest upcoming window of the target in a slot, which may be in an earlier slot."""
    row, real = _slot_rows(table, offer, now_s, slot)

    def has_earlier(row: Array) -> Array:
        earlier = table.earlier[_place(row)]
        return real & (earlier >= 0) & (table.closes[_place(earlier)] > now_s)

    row = lax.while_loop(has_earlier, lambda row: table.earlier[_place(row)], row)
    return _windows(table, row, real)


def density(table: Table, offer: Offer, now_s: Array) -> Array:
    """The priority on offer that closes in each bin. No target is passed twice in that hour."""
    block, rest = _rest_of_block(table, offer, now_s + DENSITY_BIN_S * jnp.arange(DENSITY_BINS + 1))
    closed = offer.priority[block] - jnp.where(rest, table.priority[block], 0).sum(axis=1)
    return jnp.diff(closed) * _priority_unit(len(offer.rows) * WORD)
