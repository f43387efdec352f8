"""Jobs of two ranks under torchrun, on gloo. A fault strikes rank 1 in step 7."""

import itertools
import time

import pytest
from torch_jobs import JOBS, PATIENCE_SECONDS, Case, training_steps

STALLS = {"hang": "hung", "mismatch": "mismatch"}
OTHERS = ["every_collective", "pipeline", "compiled_ddp", "pending_at_exit", "late_gloo_thread"]
# A busy machine makes real delays of its own. A planted one takes three times this.
LEAST_FAULT_NS = 500e6


def strategies(torch):
    """FSDP2 does not run on a CPU in torch 2.6."""
    return ["ddp"] if any(torch.python.parents[1].glob("conda-meta/pytorch-2.6.*")) else ["ddp", "fsdp"]


@pytest.fixture(params=["ddp", "fsdp"])
def how(torch, request):
    if request.param not in strategies(torch):
        pytest.skip(strategies.__doc__)
    return request.param


def wait_until(holds, job):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


def explain_while_stuck(case, job):
    """Returns what `explain` says once rank 0 has waited for long enough to count as stuck, and ends the case."""
    wait_until((case.folder / "stuck").exists, job)

    def has_waited():
        pending = [
            span for process in case.ask("stacks")["processes"] if process["rank"] == 0 for span in process["pending"]
        ]
        steps = sorted(step["duration_ns"] for step in case.ask("steps")["steps"])
        return any(span["age_ns"] > max(2e9, 12 * steps[len(steps) // 2]) for span in pending)

    wait_until(has_waited, job)
    explained = case.ask("explain")
    (case.folder / "stop").touch()
    return explained


@pytest.fixture(scope="module")
def on(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("on")
    faults = ["none", "loader", "module", "gc", "kill", *STALLS]
    cases = {
        name: Case(folder / name)
        for name in [f"{how}-{fault}" for how in strategies(torch) for fault in faults] + OTHERS
    }
    job = torch.launch(folder, JOBS / "two_ranks.py", *cases, STEPTRACE="1")
    try:
        for name in (f"{how}-{fault}" for how in strategies(torch) for fault in STALLS):
            cases[name].while_stuck = explain_while_stuck(cases[name], job)
        assert job.wait(PATIENCE_SECONDS) == 0
    finally:
        job.kill()
    assert not (folder / "steptrace.data").exists(), "the launcher left a recording"
    return cases


@pytest.fixture(scope="module")
def off(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("off")
    names = [*(f"{how}-none" for how in strategies(torch)), "every_collective", "compiled_ddp", "pending_at_exit"]
    job = torch.launch(folder, JOBS / "two_ranks.py", *names)
    try:
        assert job.wait(PATIENCE_SECONDS) == 0
    finally:
        job.kill()
    return {name: Case(folder / name) for name in names}


def first(explained):
    finding = explained["findings"][0]
    return finding["cause"], finding["rank"], finding["name"], finding["step"]


def test_a_clean_run_has_its_steps_and_no_fault(on, how):
    case = on[f"{how}-none"]
    assert case.steps() == training_steps(12)
    assert "steptrace" not in case.stderr()
    names = case.sql(
        "SELECT name FROM spans WHERE step = 3 AND rank = 1 AND category = 'forward' ORDER BY start_unix_ns"
    )
    assert names == [("forward",), ("Net",), ("blocks.0",), ("blocks.1",), ("head",), ("MSELoss",)]
    assert case.sql("SELECT count(*) FROM collectives WHERE status != 'complete' OR failure IS NOT NULL") == [(0,)]
    findings = [finding for finding in case.ask("explain")["findings"] if finding["pattern"] != "warm_up"]
    assert [finding for finding in findings if finding.get("added_ns", LEAST_FAULT_NS) >= LEAST_FAULT_NS] == []


@pytest.mark.parametrize(
    ("fault", "cause", "name"),
    [("loader", "input_wait", "DataLoader"), ("module", "slow_op", "blocks.1"), ("gc", "slow_op", "gc")],
)
def test_explain_names_a_delay_first(on, how, fault, cause, name):
    explained = on[f"{how}-{fault}"].ask("explain")
    assert first(explained) == (cause, 1, name, "7"), explained["text"]


def test_waiting_for_a_slow_rank_is_no_computation(on, how):
    waiting = on[f"{how}-module"].ask("explain", "--step", "7")["step"]["ranks"][0]
    assert waiting["rank"] == 0
    assert waiting["communication_ns"] - waiting["overlap_ns"] > LEAST_FAULT_NS


def test_explain_names_a_rank_that_hangs(on, how):
    case = on[f"{how}-hang"]
    assert first(case.while_stuck) == ("hung", 1, "blocks.1", "7"), case.while_stuck["text"]


def test_explain_names_a_rank_that_was_killed(on, how):
    explained = on[f"{how}-kill"].ask("explain")
    assert first(explained) == ("died", 1, "blocks.1", "7"), explained["text"]
    assert on[f"{how}-kill"].sql("SELECT rank, step FROM collectives WHERE failure IS NOT NULL") == [(0, 7)]


def test_explain_names_a_mismatched_collective(on, how):
    explained = on[f"{how}-mismatch"].while_stuck
    assert explained["findings"][0]["cause"] == "mismatch", explained["text"]
    assert "broadcast" in explained["text"]


def test_explain_says_why_a_job_was_restarted(torch, tmp_path, how):
    job = torch.launch(tmp_path, "--max-restarts", "1", JOBS / "train.py", how, "kill", STEPTRACE="1")
    try:
        assert job.wait(PATIENCE_SECONDS) == 0
    finally:
        job.kill()
    case = Case(tmp_path)
    expected = "The job was restarted once, and attempt 1 finished. In attempt 0, rank 1 died in forward > Net > blocks.1 in step 7."
    assert case.ask("explain")["text"].startswith(expected)
    assert first(case.ask("explain", "--attempt", "0")) == ("died", 1, "blocks.1", "7")
    assert case.steps() == training_steps(12)


def test_results_and_exit_codes_are_the_same_without_the_recorder(on, off):
    for name, rank in itertools.product(off, (0, 1)):
        assert (on[name].status(rank), on[name].result(rank)) == (off[name].status(rank), off[name].result(rank))


def test_freeing_ddp_neither_waits_for_ever_on_gloo_nor_leaves_its_bucket(on):
    case = on["late_gloo_thread"]
    assert [(case.status(rank), case.result(rank)) for rank in (0, 1)] == [(0, 0), (0, 0)]


def test_paths_leave_out_the_wrappers_of_compile_and_ddp(on):
    query = "SELECT name FROM spans WHERE step = 2 AND rank = 0 AND category = 'forward' ORDER BY start_unix_ns"
    assert on["compiled_ddp"].sql(query) == [("forward",), ("Net",)]


def test_each_collective_has_its_group_number_and_bytes(on):
    world = ["all_reduce", "broadcast", "reduce", "all_gather", "all_gather", "reduce_scatter", "gather", "scatter"]
    calls = [(name, 16) for name in [*world, "all_to_all"]] + [("barrier", None), ("monitored_barrier", None)]
    expected = [("world", seq, *call, 2) for seq, call in enumerate([*calls, ("all_reduce", 400), ("barrier", None)])]
    expected += [("1", 0, "all_reduce", 32, 2), ("1", 1, "all_reduce", 16, 2), ("2", 0, "all_reduce", 16, 1)]
    found = on["every_collective"].sql("""
        SELECT group_name, seq, name, bytes, count(*) FROM collectives WHERE status = 'complete' AND failure IS NULL
        GROUP BY ALL HAVING count(*) = any_value(group_size)""")
    assert sorted(found) == sorted(expected)


def test_a_collective_ends_when_it_completes(on):
    case = on["every_collective"]
    (_, end), (last_arrival, _) = case.sql(
        "SELECT start_unix_ns, start_unix_ns + duration_ns FROM collectives WHERE bytes = 400 ORDER BY rank"
    )
    [(waited_from,)] = case.sql("SELECT start_unix_ns FROM spans WHERE name = 'after completion' AND rank = 0")
    assert last_arrival < end < waited_from


JOINED = """
    SELECT send.rank, send.step, send.id, send.bytes FROM transfers send JOIN transfers receive
    USING (name, from_device, to_device, id, bytes, status)
    WHERE send.side = 'send' AND receive.side = 'receive' AND send.step IS NOT DISTINCT FROM receive.step
    AND status = 'complete' ORDER BY ALL"""


def test_sends_join_their_receives_by_tag(on):
    assert on["every_collective"].sql(JOINED) == [(0, None, "world/0/0", 16), (0, None, "world/5/0", 8)]


def test_the_stages_of_a_pipeline_share_their_steps(on):
    assert on["pipeline"].sql(JOINED) == [(rank, step, f"world/0/{step}", 16) for rank in (0, 1) for step in range(3)]
