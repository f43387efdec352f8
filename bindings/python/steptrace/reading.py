"""The classes that `steptrace.open` leads to: runs, and the results of their analyses."""

import html
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from steptrace import _tool
from steptrace._tables import Table

__all__ = ["Record", "Result", "Run", "Table"]

_Path: TypeAlias = str | os.PathLike[str]


class Record(dict[str, Any]):
    """An object of the tool's JSON. Its keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no key {name!r}, only {', '.join(self)}") from None

    def __dir__(self) -> list[str]:
        return [*self, *super().__dir__()]


class Result(Record):
    """What a command prints with `--json`. It displays as the command's text."""

    _text = ""

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        # Without this, a notebook wraps the rows of wide tables.
        return f'<pre style="white-space: pre; overflow-x: auto">{html.escape(self._text)}</pre>'


def _analyse(command: str, options: Mapping[str, object], operands: Sequence[str], stacklevel: int = 3) -> Result:
    output = _tool.run(command, {**options, "json": True, "and_text": True}, operands, stacklevel=stacklevel)
    record, end = json.JSONDecoder(object_hook=Record).raw_decode(output)
    result = Result(record)
    result._text = output[end:].strip("\n")
    return result


class Run:
    """A run, from `steptrace.open`. Each call reads it as it is then, so its program can still be running.

    The methods take the flags of their commands as keyword arguments: `--min-duration 5ms` is `min_duration="5ms"`,
    and `--from` is `from_`. A list repeats a flag.
    """

    def __init__(self, paths: Sequence[_Path], choice: Mapping[str, object]) -> None:
        found = json.loads(_tool.run("locate", choice, [os.path.expanduser(path) for path in paths], stacklevel=3))
        self.paths: list[str] = [os.path.abspath(os.path.expanduser(path)) for path in paths or [found["default_path"]]]
        self.ids: list[str] = found["runs"]
        self._choice = dict(choice)
        # A later run in the same folder must not take this one's place.
        if len(self.ids) == 1 and not choice.get("all_runs") and any(map(os.path.isdir, self.paths)):
            self._choice["run"] = self.ids[0]

    def __repr__(self) -> str:
        return f"<steptrace.Run {', '.join(self.ids)} in {', '.join(self.paths)}>"

    def info(self, **options: object) -> Result:
        """Processes, threads, clocks, loss and damage."""
        return _analyse("info", self._choice | options, self.paths)

    def summary(self, **options: object) -> Result:
        """Where the time went, by op type, name and category."""
        return _analyse("summary", self._choice | options, self.paths)

    def steps(self, **options: object) -> Result:
        """Each step, joined across processes."""
        return _analyse("steps", self._choice | options, self.paths)

    def stacks(self, **options: object) -> Result:
        """What each thread is in now, or was in when its process ended."""
        return _analyse("stacks", self._choice | options, self.paths)

    def explain(self, **options: object) -> Result:
        """Why the run or a step was slow, or who a hung job waits for."""
        return _analyse("explain", self._choice | options, self.paths)

    def spans(self, **options: object) -> Table:
        """The spans and instants, as an Arrow stream. It needs pyarrow."""
        return self._read_table("spans", options)

    def table(self, name: str, /, **options: object) -> Table:
        """Any table of the Parquet export, such as `collectives` or `counters`, as an Arrow stream."""
        return self._read_table(name, options)

    def _read_table(self, name: str, options: Mapping[str, object]) -> Table:
        Table.check_for_pyarrow()
        with tempfile.TemporaryDirectory(prefix="steptrace-") as folder:
            _tool.run(
                "export", {**self._choice, **options, "format": "parquet", "output": folder}, self.paths, stacklevel=3
            )
            return Table(Path(folder), name)

    def export(self, output: _Path, **options: object) -> None:
        """Writes a timeline, a flame graph or tables. The ending of `output` gives the format."""
        _tool.run("export", {**self._choice, **options, "output": os.path.expanduser(output)}, self.paths, stacklevel=2)

    def report(self, output: _Path, **options: object) -> None:
        """Writes the report, which is one HTML page."""
        _tool.run("report", {**self._choice, **options, "output": os.path.expanduser(output)}, self.paths, stacklevel=2)


def _diff(operands: Sequence[_Path | int], options: Mapping[str, object]) -> Result:
    return _analyse("diff", options, [os.path.expanduser(str(it)) for it in operands], stacklevel=4)
