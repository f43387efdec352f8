"""Runs the tool. Reading happens in its process, so Ctrl-C stops it and its memory is given back afterwards."""

import os
import subprocess
import warnings
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from steptrace._errors import Error, Note
from steptrace._paths import TOOL

# The tool's exit codes.
_DONE, _WRONG_USAGE, _DAMAGED = 0, 2, 3


def flags(options: Mapping[str, object]) -> Iterator[str]:
    """Spells keyword arguments as the tool's flags. Only the tool knows which there are."""
    for name, given in options.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        is_several = isinstance(given, (list, tuple, set, frozenset, range))
        values = list(given) if is_several else [given]  # type: ignore[call-overload]
        if not values:
            raise ValueError(f"{name} has no values; leave it out to take all")
        for value in values:
            if value is True:
                yield flag
            elif isinstance(value, timedelta):
                yield f"{flag}={value // timedelta(microseconds=1)}us"
            elif isinstance(value, datetime):
                yield f"{flag}={value.isoformat()}"
            elif value is not None and value is not False:
                yield f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def run(command: str, options: Mapping[str, object], operands: Sequence[str], *, stacklevel: int) -> str:
    """The tool's output. Its notes become warnings, for the code that is `stacklevel` calls up from the caller."""
    done = subprocess.run(
        [TOOL, command, *flags(options), "--", *operands],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    notes = [line.removeprefix("steptrace: ") for line in done.stderr.splitlines() if line.strip()]
    if done.returncode == _WRONG_USAGE:
        # The advice after a mistake is about the command line, but for the flag that was probably meant.
        told = (note.strip() for note in notes if not note.startswith(("Usage:", "For more", "  tip: to pass")))
        raise ValueError("; ".join(told).removeprefix("error: "))
    # `diff --fail-above` has a result although it fails.
    if done.returncode not in (_DONE, _DAMAGED) and not (done.returncode > 0 and done.stdout):
        raise Error("\n".join(notes) if done.returncode > 0 else f"the tool was ended by signal {-done.returncode}")
    for note in notes:
        warnings.warn(note, Note, stacklevel=stacklevel + 1)
    return done.stdout
