"""The tests run programs with the Python that runs them, which has the package installed."""

import os
import subprocess
import sys
import textwrap

import pyarrow
import pytest
import steptrace


class Recorded:
    """A program's output and its recording."""

    def __init__(self, done, folder):
        self.done, self.folder = done, folder

    @property
    def run(self):
        return steptrace.open(self.folder)

    def rows(self, table="spans"):
        return sorted(pyarrow.table(self.run.table(table)).to_pylist(), key=lambda row: row["start_unix_ns"])

    def spans(self):
        """The spans by name. Each has its parent's name as `inside`."""
        rows = self.rows()
        names = {(row["process"], row["span"]): row["name"] for row in rows if row["span"] is not None}
        return {row["name"]: {**row, "inside": names.get((row["process"], row["parent"]))} for row in rows}


def pytest_generate_tests(metafunc):
    """`PYTHONS` names further interpreters that have the package, for the tests of recording."""
    if "python" in metafunc.fixturenames and metafunc.module.__name__.endswith("test_recording"):
        metafunc.parametrize("python", [sys.executable, *os.environ.get("PYTHONS", "").split()])


@pytest.fixture
def python():
    return sys.executable


@pytest.fixture
def record(tmp_path, python):
    def record(source, *arguments, code=0, quiet=True, **variables):
        script, folder = tmp_path / "program.py", tmp_path / "steptrace.data"
        script.write_text("import steptrace\n" + textwrap.dedent(source))
        kept = {name: value for name, value in os.environ.items() if not name.startswith("STEPTRACE")}
        given = {name: value for name, value in {"STEPTRACE": "1", **variables}.items() if value is not None}
        done = subprocess.run(
            [python, "-X", "dev", script, *arguments],
            cwd=tmp_path,
            env=kept | given,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.returncode == code, done.stderr
        assert not (quiet and done.stderr)
        return Recorded(done, folder)

    return record
