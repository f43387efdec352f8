"""Gives torch the extension's callbacks, which record ops and ranges.

They rest on an interface of libtorch that has not changed since 2.1, but that PyTorch does not promise. So a version
that we have not tested gets them in a child process first.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from .. import _native

_TESTED = ((2, 6), (2, 16))
_IS_TRIAL = "STEPTRACE_TORCH_TRIAL"
_TRIAL = """
import torch
with torch.profiler.record_function("trial"):
    torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()
with torch.profiler.record_function("trial"):
    pass
"""

are_added = False


def _is_tested() -> bool:
    major, minor = torch.__version__.split(".")[:2]
    return _TESTED[0] <= (int(major), int(minor)) <= _TESTED[1]


def _try_in_child() -> None:
    """Raises unless the child survives. A file remembers that it did, since the child takes seconds."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    passed = cache / "steptrace" / "tried" / f"torch-{torch.__version__}-{torch.version.git_version}"
    if os.path.exists(passed):
        return
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "STEPTRACE": "2", "STEPTRACE_DIR": folder, "STEPTRACE_SAMPLE": "", _IS_TRIAL: "1"}
        command = [sys.executable, "-c", _TRIAL]
        done = subprocess.run(
            command, env=variables, cwd=folder, input=b"", capture_output=True, timeout=300, check=False
        )
    if done.returncode != 0:
        raise RuntimeError(f"a trial in another process ended with status {done.returncode}")
    try:
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()
    except OSError:
        pass


def install() -> None:
    global are_added
    if not _is_tested() and _IS_TRIAL not in os.environ:
        _try_in_child()
    _native.torch_add_callbacks()
    are_added = True
