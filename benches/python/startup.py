"""What the installed package adds to starting Python: the median difference in CPU time between paired starts."""

import compileall
import os
import shutil
import statistics
import sys
import tempfile
import venv
from pathlib import Path

PAIRS = 200


def environment(folder: Path, package: Path | None) -> Path:
    venv.create(folder, symlinks=True)
    if package:
        [site] = folder.glob("lib/*/site-packages")
        shutil.copytree(package, site, dirs_exist_ok=True, ignore=shutil.ignore_patterns("sitecustomize.py", "bin"))
        compileall.compile_dir(site, quiet=1)
    return folder / "bin/python"


def start(python: Path, program: str, variables: dict[str, str]) -> float:
    _, status, usage = os.wait4(os.posix_spawn(python, [str(python), "-c", program], variables), 0)
    if status:
        sys.exit(f"{program!r} failed")
    return (usage.ru_utime + usage.ru_stime) * 1e3


with tempfile.TemporaryDirectory() as scratch:
    bare, installed = environment(Path(scratch, "bare"), None), environment(Path(scratch, "with"), Path(sys.argv[1]))
    for name, program, variables, target in [
        ("`STEPTRACE` unset", "pass", {}, "0.3"),
        ("`STEPTRACE=1`", "pass", {"STEPTRACE": "1"}, ""),
        ("`import steptrace`", "import steptrace", {}, ""),
    ]:
        pairs = [(start(bare, "pass", {}), start(installed, program, variables)) for _ in range(PAIRS)]
        added = statistics.median(case - base for base, case in pairs)
        print(f"| {name} | {added:.2f} | {statistics.median(base for base, _ in pairs):.1f} | {target} |", flush=True)
