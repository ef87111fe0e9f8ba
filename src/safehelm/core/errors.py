"""The errors that a user is meant to read."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class SafehelmError(Exception):
    """The job could not be finished. The message says why."""


class InputError(SafehelmError, ValueError):
    """What was asked for is wrong. Nothing has been changed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a name that is not known, pointing to the nearest one that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    if nearest:
        return InputError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    return InputError(f"unknown {kind} {name!r}; choose from {', '.join(names)}")


host_faults: list[SafehelmError] = []  # raised inside a compiled program, which garbles them


@contextlib.contextmanager
def ungarbled() -> Iterator[None]:
    host_faults.clear()
    try:
        yield
    except Exception:
        if not host_faults:
            raise
        fault = host_faults[0]
        raise fault from fault.__cause__


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Say where bad input was found, unless its error does."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if place in str(error) else f"{place}: {error}") from None
