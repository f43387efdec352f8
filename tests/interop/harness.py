"""Builds and runs the project's programs."""

import functools
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# What would change a recording's settings or identity.
INHERITED = ("STEPTRACE", "RANK", "WORLD_SIZE", "SLURM_", "OMPI_", "PMI", "TORCHELASTIC_")


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(INHERITED)} | dict(extra or {})


@functools.cache
def build(*cargo_arguments: str) -> Path:
    """Builds one program, such as `build("-p", "steptrace-cli")`, and returns its path."""
    command = ["cargo", "build", "--message-format=json-render-diagnostics", *cargo_arguments]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    (program,) = filter(None, (json.loads(line).get("executable") for line in lines))
    return Path(program)


class Tool:
    """The `steptrace` binary."""

    def __init__(self) -> None:
        self.path = build("-p", "steptrace-cli", "--bin", "steptrace")

    def __call__(self, *arguments: str | Path, code: int = 0) -> subprocess.CompletedProcess[str]:
        done = subprocess.run([self.path, *arguments], env=environment(), capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        return done

    def json(self, *arguments: str | Path) -> Any:
        return json.loads(self(*arguments, "--json").stdout)


class Recorder:
    """Runs programs with recording on, each in a new data folder unless `into` names one."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.count = 0

    def __call__(
        self,
        program: str | Path,
        *arguments: str | Path,
        env: Mapping[str, str] | None = None,
        into: Path | None = None,
        code: int = 0,
    ) -> Path:
        """Returns the data folder. A `program` given as text is one in fixtures/src/bin."""
        path = build("-p", "steptrace-interop-fixtures", "--bin", program) if isinstance(program, str) else program
        self.count += 1
        data = into or self.scratch / f"data{self.count}"
        settings = environment({"STEPTRACE": "1", "STEPTRACE_DIR": str(data), **(env or {})})
        done = subprocess.run([path, *arguments], cwd=self.scratch, env=settings, capture_output=True, check=False)
        assert done.returncode == code, done.stderr.decode(errors="replace")
        return data
