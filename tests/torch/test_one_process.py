"""What an unchanged program of one process records, and that recording changes nothing in it."""

import os
from pathlib import Path

import pytest
from torch_jobs import JOBS, PACKAGE, Case, Torch, inference_steps, training_steps

STEPS = {
    "epochs": training_steps(3) + inference_steps(0, 1) + training_steps(6)[3:] + inference_steps(2, 3),
    "evaluated_copy": training_steps(2) + inference_steps(0, 1) + training_steps(4)[2:] + inference_steps(2, 3),
    "fetch_then_break": training_steps(3),
    "accumulation": training_steps(3),
    "two_optimizers": training_steps(3),
    "rare_optimizer": training_steps(7),
    "parametrized": training_steps(2),
    "one_model_after_another": training_steps(4),
    "closure": training_steps(3),
    "optimizer_in_backward": training_steps(3),
    "explicit_steps": [(None, 100), (None, 101), (None, 102)],
    "compiled": training_steps(10),
    "caught": inference_steps(0, 1),
    "crash": training_steps(2),
}
COMPARED = ["bystander", "epochs", "profiled", "compiled", "traced", "crash", "checkpoints"]
OTHERS = ["serving", "sampled", "controlled", "autograd_threads", "range_tied_to_future", "device_backend"]
OTHERS += ["interrupted", "daemon_in_a_step"]


@pytest.fixture(scope="module")
def on(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("on")
    torch.run(folder, JOBS / "one_process.py", *dict.fromkeys([*STEPS, *COMPARED, *OTHERS]), STEPTRACE="1")
    assert not (folder / "steptrace.data").exists()
    return lambda name: Case(folder / name)


@pytest.fixture(scope="module")
def off(torch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("off")
    done = torch.run(folder, JOBS / "one_process.py", *COMPARED, STEPTRACE=" Off")
    assert done.stdout == "False False\n", "something of steptrace was imported"
    return lambda name: Case(folder / name)


@pytest.mark.parametrize("name", STEPS)
def test_the_steps_are_the_real_ones(on, name):
    assert on(name).status() == (name == "crash"), on(name).stderr()
    assert on(name).steps() == STEPS[name]
    assert on(name).sql("FROM steps WHERE status != 'complete'") == []
    assert "steptrace:" not in on(name).stderr()


@pytest.mark.parametrize("name", COMPARED)
def test_results_graphs_and_exit_codes_are_the_same_without_the_recorder(on, off, name):
    assert on(name).status() == off(name).status() == (name == "crash"), on(name).stderr()
    if name != "crash":
        assert on(name).result() == off(name).result()


def test_a_process_that_calls_no_module_leaves_no_folder(on):
    assert not (on("bystander").folder / "steptrace.data").exists()


def test_level_1_has_the_phases_and_the_children_of_the_model(on):
    spans = on("epochs").sql("""
        SELECT span.name, span.category, span.op_type, around.name
        FROM spans span LEFT JOIN spans around ON span.parent = around.span
        WHERE span.step = 1 AND span.session IS NULL AND (span.name != 'gc' OR around.name = 'mine')
        ORDER BY span.start_unix_ns""")
    assert spans == [
        ("DataLoader", "input", None, None),
        ("mine", "user", None, None),
        ("gc", "memory", None, "mine"),
        ("forward", "forward", None, None),
        ("Net", "forward", "Net", "forward"),
        ("layers.0", "forward", "TransformerEncoderLayer", "Net"),
        ("layers.1", "forward", "TransformerEncoderLayer", "Net"),
        ("head", "forward", "Linear", "Net"),
        ("backward", "backward", None, None),
        ("optimizer", "optimization", None, None),
    ]


def test_the_workers_of_a_loader_leave_no_recording(on):
    assert [process["state"] for process in on("epochs").ask("info")["processes"]] == ["exited"]


def test_what_follows_the_last_optimizer_step_is_in_no_step_also_in_an_archive(on):
    case = on("fetch_then_break")
    assert case.sql("SELECT step FROM spans WHERE name = 'forward' ORDER BY start_unix_ns") == [
        (0,),
        (1,),
        (2,),
        (None,),
    ]
    assert case.ask("info")["processes"][0]["settings"][1:] == []
    case.tool("snapshot", "-o", "kept.steptrace")
    assert len(case.ask("steps", "kept.steptrace")["steps"]) == 3


def test_a_step_waits_for_all_of_its_optimizers(on):
    counts = on("two_optimizers").sql("SELECT step, count(*) FROM spans WHERE name = 'optimizer' GROUP BY 1 ORDER BY 1")
    assert counts == [(0, 1), (1, 2), (2, 2), (None, 1)]


def test_an_optimizer_that_only_some_steps_call_is_in_those(on):
    query = "SELECT step FROM spans WHERE name = 'optimizer' AND step IS NOT NULL GROUP BY 1 HAVING count(*) = 2"
    assert sorted(on("rare_optimizer").sql(query)) == [(3,), (6,)]


def test_a_teachers_call_stays_in_its_training_step(on):
    query = "SELECT count(*) FROM spans WHERE name = 'forward' AND session IS NULL AND step IS NOT NULL GROUP BY step"
    assert on("evaluated_copy").sql(query) == [(2,)] * 4


def test_the_work_of_a_closure_is_not_the_optimizers_own(on):
    assert on("closure").sql("""
        SELECT DISTINCT span.name, around.name FROM spans span JOIN spans around ON span.parent = around.span
        WHERE span.name IN ('closure', 'forward', 'backward') ORDER BY 1""") == [
        ("backward", "closure"),
        ("closure", "optimizer"),
        ("forward", "closure"),
    ]


def test_an_error_that_was_caught_fails_no_later_step(on):
    assert on("caught").sql("SELECT name FROM spans WHERE failure IS NOT NULL") == [("backward",)]
    assert on("caught").sql("SELECT failure FROM steps") == [(None,), (None,)]


def test_no_hook_swallows_the_exception_of_a_signal_handler(on):
    assert on("interrupted").result() == [True, True, True]


def test_a_fork_and_the_exit_leave_the_step_of_another_thread_alone(on):
    assert on("daemon_in_a_step").status() == 0
    assert "steptrace:" not in on("daemon_in_a_step").stderr()


def test_explain_names_the_saving_of_checkpoints(on):
    findings = on("checkpoints").ask("explain")["findings"]
    assert [(found["pattern"], found["steps"]) for found in findings if found["name"] == "torch.save"] == [
        ("periodic", 3)
    ]
    assert on("checkpoints").sql("SELECT name, failure FROM spans WHERE failure IS NOT NULL") == [
        ("torch.save", "RuntimeError")
    ]


def test_the_children_of_a_sequential_model_are_not_bare_numbers(on):
    names = on("checkpoints").sql("SELECT name FROM spans WHERE op_type IS NOT NULL AND step = 0 ORDER BY 1")
    assert names == [("Sequential",), ("Sequential.0",), ("Sequential.1",)]


def test_a_recomputation_is_no_failure(on):
    assert on("accumulation").sql("FROM spans WHERE failure IS NOT NULL") == []
    assert on("accumulation").sql("SELECT count(*) FROM spans WHERE name = 'optimizer'") == [(3,)]


def test_each_request_of_a_server_is_a_step(on):
    assert sorted(on("serving").steps()) == inference_steps(0, 1, 2, 3)


def test_an_exception_marks_its_modules_and_its_step(on):
    failed = on("crash").sql("SELECT name FROM spans WHERE failure = 'AssertionError' ORDER BY start_unix_ns")
    assert failed == [("forward",), ("Net",), ("layers.0",)]
    assert on("crash").sql("SELECT failure FROM steps ORDER BY step") == [(None,), ("AssertionError",)]


def test_level_2_counts_the_same_ops_as_the_profiler_beside_it(on):
    recorded = dict(on("profiled").sql("SELECT name, count(*) FROM spans WHERE step = 1 GROUP BY 1"))
    assert recorded["layers.1.linear2"] == 1
    profiled = {name: count for name, count in on("profiled").result().items() if "::" in name or "Backward" in name}
    assert len(profiled) > 50
    assert {name: count for name, count in recorded.items() if "::" in name or "Backward" in name} == profiled


@pytest.mark.parametrize(("name", "steps"), [("sampled", [0, 2]), ("controlled", [2, 3])])
def test_level_2_can_be_on_for_some_steps(on, name, steps):
    for span in ("aten::addmm", "layers.0.linear1"):
        assert on(name).sql(f"SELECT DISTINCT step FROM spans WHERE name = '{span}' ORDER BY 1") == [
            (s,) for s in steps
        ]


def test_the_threads_of_autograd_are_in_the_step(on):
    query = "SELECT step, count(*), count(DISTINCT thread) FROM spans WHERE name = 'nested' GROUP BY 1 ORDER BY 1"
    assert on("autograd_threads").sql(query) == [(0, 65, 2), (1, 65, 2)]


def test_a_range_that_another_thread_ends_is_closed(on):
    assert on("range_tied_to_future").sql("SELECT status FROM spans WHERE name = 'request'") == [("complete",)]


def test_compilation_is_recorded_when_it_happens_also_after_a_reset(on):
    steps = on("compiled").sql("SELECT DISTINCT step FROM spans WHERE name = 'compile' AND step < 4 ORDER BY 1")
    assert steps == [(0,), (2,)]
    assert on("compiled").sql("SELECT count(*) FROM spans WHERE name = 'Net'") == [(2,)]


def test_a_backend_for_devices_gives_launches_and_the_rank_needs_no_variable(on):
    query = (
        "SELECT rank, category, fields->>'group', fields->>'seq', fields->>'bytes' FROM spans WHERE name = 'all_reduce'"
    )
    assert on("device_backend").sql(query) == [(3, "launch", "world", "0", "64")]
    assert on("device_backend").sql("FROM collectives") == []


# It stands for a later version, in which one hook has moved. A bare `find_spec` must not use up the wait for torch.
LATER_VERSION = """
import importlib.util, sys, _steptrace_startup as startup
importlib.util.find_spec("torch")
install = startup._install
def change_first(name):
    sys.modules["torch"].__version__ = "2.99.0"
    vars(sys.modules["torch.autograd.graph"]).pop("_engine_run_backward", None)
    install(name)
startup._install = change_first
import torch
model = torch.nn.Linear(2, 2)
for _ in range(2):
    with torch.profiler.record_function("range"):
        model(torch.ones(2)).sum().backward()
"""


@pytest.mark.parametrize("survives_trial", [True, False])
def test_a_version_that_does_not_fit_runs_on_and_says_once_what_is_missing(torch, tmp_path, survives_trial):
    script = LATER_VERSION if survives_trial else "import sys; sys.executable = '/bin/false'" + LATER_VERSION
    done = torch.run(tmp_path, "-c", script, STEPTRACE="1", XDG_CACHE_HOME=str(tmp_path))
    missing = [line.split(" with torch 2.99.0: ")[0] for line in done.stderr.splitlines()]
    expected = ["ops, ranges and the completion of collectives"] * (not survives_trial) + ["backward"]
    assert missing == [f"steptrace: not recording {what}" for what in expected]
    assert Case(tmp_path).steps() == inference_steps(0, 1)
    assert Case(tmp_path).sql("SELECT count(*) FROM spans WHERE name = 'range'") == [(int(survives_trial),)]


def test_the_trainer_and_generate_of_transformers(torch, tmp_path):
    if torch.python != Torch(os.environ["TORCH_WITH_EXTRAS"]).python:
        pytest.skip("transformers is installed for one torch")
    path = f"{PACKAGE}:{Path(os.environ['TORCH_EXTRAS'])}"
    done = torch.run(tmp_path, JOBS / "hugging_face.py", STEPTRACE="1", PYTHONPATH=path)
    assert done.stdout.splitlines()[-1] == "4"
    case, training = Case(tmp_path), training_steps(4)
    # Three tokens, two epochs with an evaluation after each, and five tokens.
    expected = (
        inference_steps(0, 1, 2) + training[:2] + inference_steps(3) + training[2:] + inference_steps(*range(4, 10))
    )
    assert case.steps() == expected
    counts = case.sql("""
        SELECT name, count(*) FROM spans WHERE session IS NULL AND step = 3 AND category NOT IN ('memory', 'user', 'input')
        GROUP BY 1 ORDER BY 1""")
    assert counts == [
        ("GPT2LMHeadModel", 2),
        ("backward", 2),
        ("forward", 2),
        ("lm_head", 2),
        ("optimizer", 1),
        ("transformer", 2),
    ]
