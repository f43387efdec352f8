"""Compiles and runs programs in C and C++, on a dev build of the library."""

import functools
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import ROOT, build, environment

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
INCLUDE = ROOT / "bindings/c/include"
PROGRAMS = Path(__file__).parent / "programs"
# These keep CMake from building the crates again.
CMAKE_OPTIONS = ["-DSTEPTRACE_CARGO_PROFILE=dev", f"-DSTEPTRACE_CARGO_TARGET_DIR={TARGET}"]
CONDA = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "steptrace/llama.cpp"


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Returns what a command printed. It must succeed."""
    done = subprocess.run(command, env=environment(env), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def library_folder() -> Path:
    run("cargo", "build", "--manifest-path", ROOT / "Cargo.toml", "-p", "steptrace-c")
    return TARGET / "debug"


def shared_library() -> list[str]:
    return [f"-L{library_folder()}", f"-Wl,-rpath,{library_folder()}", "-lsteptrace"]


@dataclass
class Recorded:
    data: Path
    output: str

    @functools.cached_property
    def events(self) -> list[dict[str, Any]]:
        """In the order of their starts."""
        dump = build("-p", "steptrace-interop-fixtures", "--bin", "dump")
        return list(json.loads(run(dump, self.data))) if self.data.exists() else []

    def names(self) -> list[str]:
        return [event["name"] for event in self.events]

    def one(self, name: str) -> dict[str, Any]:
        (event,) = (event for event in self.events if event["name"] == name)
        return event


def record(scratch: Path, *command: str | Path, level: str = "1", code: int = 0) -> Recorded:
    """Runs a program, which must not warn, with a new data folder."""
    data = Path(tempfile.mkdtemp(dir=scratch)) / "data"
    settings = environment({"STEPTRACE": level, "STEPTRACE_DIR": str(data)})
    done = subprocess.run(command, env=settings, cwd=scratch, capture_output=True, text=True, check=False, timeout=300)
    assert (done.returncode, done.stderr) == (code, "")
    return Recorded(data, done.stdout)
