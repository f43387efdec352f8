#!/usr/bin/env python3
"""Plants faults in four real processes, and scores what `steptrace explain` says about them.

It fails unless the first finding has the right rank and cause in 95% of the faulty runs, and at most
one clean run in 50 has a finding other than warm-up.
Every other run has a decoy: a long op that no step waits for.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CAUSES = {
    "slow-op": "slow_op",
    "slow-link": "slow_transfer",
    "starved-input": "input_wait",
    "overloaded-pool": "queue_wait",
    "hang": "hung",
    "kill": "died",
    "mismatch": "mismatch",
    "straggler": "slow_op",
}
HANG_DEADLINE_S = 30

Json = dict[str, Any]


def build() -> dict[str, str]:
    """Returns the path of each binary."""
    command = ["cargo", "build", "-p", "steptrace-cli", "-p", "dataflow", "--message-format=json-render-diagnostics"]
    lines = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return {item["target"]["name"]: item["executable"] for item in map(json.loads, lines) if item.get("executable")}


def explain(tool: str, folder: str) -> Json:
    result: Json = json.loads(
        subprocess.run([tool, "explain", "--json", folder], check=True, capture_output=True).stdout
    )
    return result


def run_case(binaries: dict[str, str], seed: int, fault: str | None, has_decoy: bool) -> tuple[dict[str, str], Json]:
    """Returns what was planted, and the explanation."""
    command = [binaries["dataflow"], "--workers", "4", "--steps", "40", "--seed", str(seed)]
    command += ["--fault", fault] if fault else []
    command += ["--decoy"] if has_decoy else []
    with tempfile.TemporaryDirectory() as folder:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("STEPTRACE")}
        environment = inherited | {"STEPTRACE": "1", "STEPTRACE_DIR": folder}
        errors = subprocess.DEVNULL if fault else None
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True
        ) as job:
            assert job.stdout
            planted = dict(word.split("=") for word in job.stdout.readline().split()[1:]) if fault else {}
            if fault != "hang":
                job.communicate()
                if job.returncode != 0 and fault not in ("kill", "mismatch"):
                    raise RuntimeError(f"{command} failed")
                return planted, explain(binaries["steptrace"], folder)
            # A hung job is explained while it hangs. Its workers exit when their launcher does.
            try:
                deadline = time.monotonic() + HANG_DEADLINE_S
                while True:
                    time.sleep(2)
                    found = explain(binaries["steptrace"], folder)
                    if any("waited_ns" in finding for finding in found["findings"]) or time.monotonic() > deadline:
                        return planted, found
            finally:
                job.kill()


def is_right(planted: dict[str, str], findings: list[Json]) -> bool:
    if not findings:
        return False
    first = findings[0]
    return (
        first["cause"] == CAUSES[planted["fault"]]
        and first["rank"] == int(planted["rank"])
        and first["name"] == planted.get("op", first["name"])
        and ("to" not in planted or (first["to"] or {}).get("rank") == int(planted["to"]))
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faulty", type=int, default=64, help="how many runs with a fault (default: %(default)s)")
    parser.add_argument("--clean", type=int, default=50, help="how many runs without (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="the first seed (default: %(default)s)")
    options = parser.parse_args()
    binaries, faults = build(), list(CAUSES)

    tried: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for case in range(options.faulty):
        seed, fault = options.seed + case, faults[case % len(faults)]
        planted, found = run_case(binaries, seed, fault, has_decoy=case // len(faults) % 2 == 1)
        tried[fault] += 1
        if is_right(planted, found["findings"]):
            right[fault] += 1
        else:
            print(f"wrong: seed {seed}, {planted}\n  {found['text']}", flush=True)

    verdicts: Counter[str] = Counter()
    claims = 0
    for case in range(options.clean):
        seed = options.seed + options.faulty + case
        _, found = run_case(binaries, seed, None, has_decoy=case % 2 == 1)
        verdicts[found["step"]["verdict"]] += 1
        if any(finding.get("pattern") != "warm_up" for finding in found["findings"]):
            claims += 1
            print(f"claimed a fault in a clean run: seed {seed}\n  {found['text']}", flush=True)

    for fault in tried:
        print(f"{fault:<16} {right[fault]:>3} of {tried[fault]}")
    print(f"right rank and cause: {right.total()} of {options.faulty} (at least 95% must be)")
    print(f"faults claimed in clean runs: {claims} of {options.clean} (at most 1 in 50 may be)")
    print(f"verdicts on their slowest steps: {dict(verdicts)}")
    return 0 if right.total() * 100 >= options.faulty * 95 and claims * 50 <= options.clean else 1


if __name__ == "__main__":
    sys.exit(main())
