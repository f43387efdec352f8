"""Builds and loads probe.c, against the CUPTI that PyPI's `nvidia-*` packages put beside PyTorch.

Run by itself, it only builds, which needs neither a GPU nor PyTorch.
"""

import ctypes
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path


def build(folder: Path) -> Path:
    """Returns the library. A process must have one CUPTI, so it is linked to the very file that PyTorch loads."""
    packages = importlib.util.find_spec("nvidia")
    roots = [Path(root) for root in (packages and packages.submodule_search_locations) or []]
    libraries = [library for root in roots for library in root.glob("*/lib/libcupti.so.*")]
    if len(libraries) != 1:
        raise SystemExit(f"expected one CUPTI from PyPI, and found {len(libraries)}; see benches/gpu/README.md")
    includes = [f"-isystem{include}" for root in roots for include in root.glob("*/include")]
    source, output = Path(__file__).with_name("probe.c"), folder / "libprobe.so"
    flags = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,--no-undefined"]
    linking = [str(libraries[0]), f"-Wl,-rpath,{libraries[0].parent}", "-o", str(output)]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *includes, str(source), *linking], check=True)
    return output


class Probe:
    """The functions of probe.c, under their names without the prefix."""

    def __init__(self, library: Path) -> None:
        self.library = ctypes.CDLL(str(library))

    def call(self, name: str) -> None:
        function = self.library[f"probe_{name}"]
        function.restype = ctypes.c_char_p
        if failure := function():
            raise RuntimeError(f"{name}: {failure.decode()}")

    def count(self, name: str) -> int:
        function = self.library[f"probe_{name}"]
        function.restype = ctypes.c_ulonglong
        return int(function())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Probe(build(Path(scratch)))
    print("probe.c builds and loads")
