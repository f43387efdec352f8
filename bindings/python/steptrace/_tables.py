"""The tables of the Parquet export as Arrow streams."""

import importlib.util
from pathlib import Path
from typing import Any
from urllib.parse import unquote


class Table:
    """A table for `polars.DataFrame`, `pandas.DataFrame.from_arrow`, `pyarrow.table` or a DuckDB query.

    It is read a batch at a time, and as often as you like. It does not change when the recording does.
    """

    @staticmethod
    def check_for_pyarrow() -> None:
        if not importlib.util.find_spec("pyarrow"):
            raise ImportError("tables need pyarrow: pip install pyarrow", name="pyarrow")

    def __init__(self, export: Path, name: str) -> None:
        import pyarrow
        import pyarrow.parquet

        names = sorted(table.name for table in export.iterdir())
        if name not in names:
            raise ValueError(f"there is no table {name!r}, only {', '.join(names)}")
        self.name = name
        # The files stay mapped once they are removed, so none is left behind and no stream outlives its file.
        self._files: list[tuple[Any, list[str]]] = []
        self._rows = 0
        for path in sorted((export / name).glob("run=*/host=*/*.parquet")):
            with pyarrow.memory_map(str(path)) as file:
                content = file.read_buffer()
            self._files.append((content, [unquote(part.partition("=")[2]) for part in path.parts[-3:-1]]))
            opened = pyarrow.parquet.ParquetFile(content)
            self._rows += opened.metadata.num_rows
        self.schema = pyarrow.schema([*opened.schema_arrow, ("run", pyarrow.string()), ("host", pyarrow.string())])

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<steptrace.Table {self.name}: {self._rows:,} rows of {', '.join(self.schema.names)}>"

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        from pyarrow import dataset

        parquet = dataset.ParquetFileFormat()
        fragments = [
            parquet.make_fragment(
                content, partition_expression=(dataset.field("run") == run) & (dataset.field("host") == host)
            )
            for content, (run, host) in self._files
        ]
        reader = dataset.FileSystemDataset(fragments, self.schema, parquet).scanner().to_reader()
        return reader.__arrow_c_stream__(requested_schema)
