"""Jobs under real launchers. `tests/launchers/run` installs them and runs this."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LAUNCHERS, PROGRAMS = (Path(os.environ[name]).resolve() for name in ("LAUNCHERS", "PROGRAMS"))
TOOL, JOB = (shlex.quote(str(PROGRAMS / name)) for name in ("steptrace", "launched"))
TORCHRUN = shlex.quote(str(LAUNCHERS / "torch/bin/torchrun")) + " --no-python"
OPEN_MPI = shlex.quote(str(LAUNCHERS / "openmpi/bin/mpirun")) + " --allow-run-as-root --oversubscribe --bind-to none"
MPICH = shlex.quote(str(LAUNCHERS / "mpich/bin/mpirun"))
STANDALONE = f"{TORCHRUN} --standalone --nproc-per-node 2"
STEPS = 6


def agent(node, more=""):
    return f"{TORCHRUN} --nnodes 2 --node-rank {node} --master-addr 127.0.0.1 --master-port 29500 {more} {JOB} met"


def side_by_side(first, second):
    return f"STEPTRACE_HOST=a {first} & STEPTRACE_HOST=b {second} && wait $!"


class Launchers(unittest.TestCase):
    def setUp(self):
        self.scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.scratch), "OMP_NUM_THREADS": "1"}

    def launch(self, script, **variables):
        command = [sys.executable, Path(__file__).resolve().with_name("isolated.py"), "bash", "-c", script]
        self.execute(command, {"STEPTRACE": "1", **variables})

    def execute(self, command, variables):
        settings = self.environment | variables
        done = subprocess.run(
            command, cwd=self.scratch, env=settings, capture_output=True, text=True, timeout=600, check=False
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def ask(self, *arguments):
        return json.loads(self.execute([PROGRAMS / "steptrace", *arguments, "--json"], {}))

    def assert_one_run(self, *paths, attempts=1, ranks=2):
        """The latest attempt ran to its end, and its ranks share every step. Returns the run's id."""
        info = self.ask("info", *paths)
        self.assertEqual([len(run["attempts"]) for run in info["runs"]], [attempts])
        found = [(process["attempt"], process["rank"], process["role"]) for process in info["processes"]]
        self.assertEqual(found, [(attempt, rank, "holder") for attempt in range(attempts) for rank in range(ranks)])
        self.assertEqual([len(step["processes"]) for step in self.ask("steps", *paths)["steps"]], [ranks] * STEPS)
        explained = self.ask("explain", *paths)
        # A busy machine can make a step slow, but not stall the job.
        self.assertEqual([finding for finding in explained["findings"] if "added_ns" not in finding], [])
        self.assertEqual(explained["missing_ranks"], [])
        return info["runs"][0]["id"]

    def test_torchrun_standalone(self):
        self.launch(f"{STANDALONE} {JOB} met")
        self.assert_one_run()

    def test_torchrun_restart_after_a_crash(self):
        self.launch(f"ulimit -c 0; {STANDALONE} --max-restarts 1 {JOB} met abort")
        self.assert_one_run(attempts=2)
        expected = "The job was restarted once, and attempt 1 finished. In attempt 0, rank 1 died in forward in step 3."
        self.assertEqual(self.ask("explain")["text"], expected)
        first = self.ask("explain", "--attempt", "0")["findings"][0]
        self.assertEqual((first["cause"], first["rank"], first["name"]), ("died", 1, "forward"))

    def test_static_torchrun_restart_after_an_exit(self):
        self.launch(f"{TORCHRUN} --master-port 29500 --rdzv-id none --nproc-per-node 2 --max-restarts 1 {JOB} met exit")
        self.assert_one_run(attempts=2)
        self.assertIn("In attempt 0, rank 1 exited in forward in step 3.", self.ask("explain")["text"])

    def test_static_torchrun_with_two_agents(self):
        self.launch(side_by_side(agent(0), agent(1)))
        self.assert_one_run()

    def test_record_around_each_static_agent(self):
        self.launch(side_by_side(*(f"{TOOL} record -o {node}.steptrace -- {agent(node)}" for node in (0, 1))))
        self.assert_one_run("0.steptrace", "1.steptrace")

    def test_record_keeps_the_id_of_a_launcher_inside_it(self):
        self.launch(side_by_side(*(f"{TOOL} record -- {agent(node, '--rdzv-id job7')}" for node in (0, 1))))
        self.assertEqual(self.assert_one_run(), "job7")

    def test_open_mpi(self):
        self.launch(f"{OPEN_MPI} -n 3 {JOB} met")
        self.assert_one_run(ranks=3)

    def test_open_mpi_repeats_its_id_in_fresh_containers(self):
        self.launch(f"{OPEN_MPI} -n 2 {JOB} first")
        self.launch(f"{OPEN_MPI} -n 2 {JOB} second")
        self.assert_one_run(attempts=2)

    def test_mpich_through_a_wrapper(self):
        self.launch(f"""{MPICH} -n 3 bash -c '"$0" met; true' {JOB}""")
        self.assert_one_run(ranks=3)

    def test_mpich_twice_is_two_runs(self):
        self.launch(f"{MPICH} -n 2 {JOB} first && {MPICH} -n 2 {JOB} second")
        self.assertEqual([run["processes"] for run in self.ask("info")["runs"]], [2, 2])

    def test_mpich_twice_in_one_allocation(self):
        self.launch(
            f"{MPICH} -launcher fork -n 2 {JOB} first && {MPICH} -launcher fork -n 2 {JOB} second", SLURM_JOB_ID="81"
        )
        self.assertEqual(self.assert_one_run(attempts=2), "81.batch")


if __name__ == "__main__":
    unittest.main()
