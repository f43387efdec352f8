"""Runs several cases for one import of torch: each in a fork, with a folder and so a recording of its own.

The process itself calls no module, so it is a bystander, and each fork starts its recording as a new process would.
"""

import json
import os
import sys
import time
from pathlib import Path

import torch._dynamo  # noqa: F401 - every optimizer imports it, which takes seconds.

RANK = int(os.environ.get("RANK", "0"))


def run_in_fork(name, case):
    """Leaves the case's result, output and exit code in its folder. The test can end a case by making a file `stop`."""
    folder = Path(name).resolve()
    folder.mkdir(exist_ok=True)
    child = os.fork()
    if child == 0:
        os.chdir(folder)
        os.dup2(os.open(f"stderr-{RANK}", os.O_WRONLY | os.O_CREAT), 2)
        Path(f"result-{RANK}").write_text(json.dumps(case()))
        sys.exit()
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if (folder / "stop").exists():
            os.kill(child, 9)
        time.sleep(0.02)
    (folder / f"status-{RANK}").write_text(str(os.waitstatus_to_exitcode(ended[1])))


def run_named(cases):
    for name in sys.argv[1:]:
        run_in_fork(name, cases[name])
