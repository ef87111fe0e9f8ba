"""With --json, standard output holds one JSON object. All other output goes to standard error."""

import contextlib
import json
import os
import sys
from typing import IO, Any

import typer

from safehelm.core import user_code

_stream: IO[str]


def reserve_stdout(context: typer.Context, enabled: bool) -> bool:
    """The callback of --json, which runs before any of a user's code."""
    global _stream
    if not enabled:
        return False
    _stream = sys.stdout
    if user_code.process_is_ours:
        # File descriptor 1 stays redirected, for C libraries, child processes and exit handlers.
        _stream = context.with_resource(os.fdopen(os.dup(1), "w"))
        os.dup2(2, 1)
    context.with_resource(contextlib.redirect_stdout(sys.stderr))
    return True


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, allow_nan=False), file=_stream, flush=True)
