"""The build backend of pyproject.toml: maturin, once the wheel's other files are ready.

maturin builds one crate, which is the extension. The library and the tool are built here, and put with the headers and
the start-up files in the folder that maturin takes as the wheel's data.
"""

import argparse
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "target/wheel-data"

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


@contextmanager
def data_folder() -> Iterator[Path]:
    """It is removed afterwards, so that maturin alone fails in place of packing an old library."""
    shutil.rmtree(DATA, ignore_errors=True)
    DATA.mkdir(parents=True)
    try:
        yield DATA
    finally:
        shutil.rmtree(DATA)


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    with data_folder():
        return str(maturin.build_sdist(sdist_directory, config_settings))


def built(package: str, file_name: str, options: list[str]) -> Path:
    """Builds a package, and finds one of its files."""
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", f"--package={package}"]
    lines = subprocess.run([*command, *options], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    files = (Path(file) for line in lines for file in json.loads(line).get("filenames", ()))
    return next(file for file in files if file.name == file_name)


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    if not shutil.which("cargo"):
        raise SystemExit("building steptrace needs Rust, from https://rustup.rs; a built wheel does not")
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    chosen, _ = parser.parse_known_args(maturin.get_maturin_pep517_args(config_settings))
    options = [f"--{name}={value}" for name, value in vars(chosen).items() if value]

    with data_folder() as data:
        site = data / "platlib"
        shutil.copytree(ROOT / "bindings/python/startup", site, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "bindings/c/include", site / "steptrace/include")
        for package, place in [("steptrace-c", "lib/libsteptrace.so"), ("steptrace-cli", "bin/steptrace")]:
            file = site / "steptrace" / place
            file.parent.mkdir()
            file.symlink_to(built(package, file.name, options))
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))
