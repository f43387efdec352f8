"""Starts the jobs in jobs/, and reads what they leave."""

import json
import os
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "tests/torch/jobs"
PACKAGE = ROOT / "target/python"
TOOL = PACKAGE / "steptrace/bin/steptrace"
PATIENCE_SECONDS = 900


class Torch:
    """An installation of Python with torch."""

    def __init__(self, prefix: str) -> None:
        self.python = Path(prefix) / "bin/python"

    def environment(self, **variables: str) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("STEPTRACE")}
        ours = {"PYTHONPATH": str(PACKAGE), "TOOL": str(TOOL), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        return inherited | ours | variables

    def run(self, folder: Path, *arguments: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [self.python, *arguments],
            cwd=folder,
            env=self.environment(**variables),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done

    def launch(self, folder: Path, *arguments: str | Path, **variables: str) -> subprocess.Popen[bytes]:
        """Starts torchrun with two ranks, where only loopback exists."""
        isolated = [sys.executable, str(ROOT / "tests/launchers/isolated.py")]
        torchrun = [str(self.python), "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
        return subprocess.Popen(
            [*isolated, *torchrun, *map(str, arguments)], cwd=folder, env=self.environment(**variables)
        )


class Case:
    """The folder in which a job ran."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def tool(self, *arguments: str) -> str:
        done = subprocess.run([TOOL, *arguments], cwd=self.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr + self.stderr()
        return done.stdout

    def ask(self, *arguments: str) -> Any:
        return json.loads(self.tool(*arguments, "--json"))

    def stderr(self) -> str:
        return "".join(file.read_text() for file in sorted(self.folder.glob("stderr-*")))

    def status(self, rank: int = 0) -> int:
        return int((self.folder / f"status-{rank}").read_text())

    def result(self, rank: int = 0) -> Any:
        assert (self.folder / f"result-{rank}").exists(), self.stderr()
        return json.loads((self.folder / f"result-{rank}").read_text())

    def steps(self) -> list[tuple[str | None, int]]:
        return [(step["session"], int(step["id"])) for step in self.ask("steps")["steps"]]

    @cached_property
    def _tables(self) -> Any:
        self.tool("export", "--format", "parquet", "-o", "tables")
        connection = duckdb.connect()
        connection.execute("SET VARIABLE tables = ?", [str(self.folder / "tables")])
        connection.execute((ROOT / "tools/cli/sql/views_duckdb.sql").read_text())
        return connection

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        return list(self._tables.sql(query).fetchall())


def training_steps(count: int) -> list[tuple[str | None, int]]:
    return [(None, number) for number in range(count)]


def inference_steps(*numbers: int) -> list[tuple[str | None, int]]:
    return [("inference", number) for number in numbers]
