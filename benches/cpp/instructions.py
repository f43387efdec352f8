"""Counts what a macro adds to a loop, with callgrind, in each build folder that is named. It fails past a limit."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SPANS = 200_000
# When off: a load, a comparison and a branch. A shared library may first load the gate's address.
LIMITS = {
    ("static", "static", "0"): 3,
    ("static", "number", "0"): 3,
    ("static", "dynamic", "0"): 3,
    ("from_library", "static", "0"): 4,
    ("static", "static", "1"): 175,
    ("static", "number", "1"): 280,
    ("from_library", "static", "1"): 230,
}


@functools.cache
def instructions(program: Path, case: str, level: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["--tool=callgrind", "--callgrind-out-file=profile"]
        command: list[str | Path] = ["valgrind", *options, program, case, "on", str(SPANS), "0"]
        settings = {"PATH": os.environ["PATH"], "STEPTRACE": level}
        subprocess.run(command, cwd=scratch, env=settings, capture_output=True, check=True)
        assert Path(scratch, "steptrace.data").exists() == (level == "1")
        return int(re.findall(r"^summary: (\d+)", Path(scratch, "profile").read_text(), re.MULTILINE)[0])


def added_to_a_loop(program: Path, case: str, level: str) -> int:
    return round((instructions(program, case, level) - instructions(program, "nothing", level)) / SPANS)


def main() -> None:
    is_over = False
    print("| Build | Program | Case | STEPTRACE | Instructions | Limit |\n|---|---|---|---|---|---|")
    for folder in map(Path, sys.argv[1:]):
        for (program, case, level), limit in LIMITS.items():
            added = added_to_a_loop(folder / program, case, level)
            print(f"| {folder.name} | {program} | {case} | {level} | {added} | {limit} |", flush=True)
            is_over |= added > limit
    sys.exit("a case is over its limit" if is_over else 0)


if __name__ == "__main__":
    main()
