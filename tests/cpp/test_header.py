"""steptrace.hpp, under both compilers, with and without exceptions, and under the sanitizers."""

import functools
import json
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from harness import ROOT, Tool, build
from native import INCLUDE, PROGRAMS, library_folder, record, run, shared_library

WARNINGS = ["-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wsign-conversion", "-Wundef"]
SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fsanitize-address-use-after-scope"
BUILDS = {
    "gcc": "g++ -std=c++17 -O2",
    "gcc-no-exceptions": "g++ -std=c++20 -O0 -fno-exceptions -fno-rtti",
    "clang-no-exceptions": "clang++ -std=c++20 -O2 -fno-exceptions -fno-rtti",
    "clang-sanitized": f"clang++ -std=c++17 -O0 {SANITIZERS}",
}


def compile_to(program, compiler, sources, *link):
    run(
        *compiler.split(),
        *WARNINGS,
        "-I",
        INCLUDE,
        "-pthread",
        "-o",
        program,
        *(PROGRAMS / it for it in sources),
        *link,
    )
    return program


@pytest.fixture(scope="module", params=BUILDS)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def scenario(variant, tmp_path_factory):
    scratch = tmp_path_factory.mktemp(variant)
    link = [library_folder() / "libsteptrace.a"] if variant == "gcc" else shared_library()
    program = compile_to(scratch / "scenarios", BUILDS[variant], ["scenarios.cpp", "twin.cpp"], *link)
    return functools.partial(record, scratch, program)


def without_times(value):
    """What two runs of one program in two languages have in common."""
    if isinstance(value, list):
        return [without_times(item) for item in value]
    if not isinstance(value, dict):
        return value
    changes = r".*(_ns|_at|_micros|_nanos)|kernel_.*|flow|follows|scheduled|thread_id|thread_names|compute_cost"
    kept = {key: item for key, item in value.items() if key not in ("file", "line")}
    return {key: None if re.fullmatch(changes, key) else without_times(item) for key, item in kept.items()}


def twin_of(recorded):
    metadata = Tool()("stepstats", recorded.data, "--run-metadata", "--format", "json").stdout
    return without_times(recorded.events), without_times(json.loads(metadata))


@pytest.fixture(scope="module")
def rust_twin(tmp_path_factory):
    recorded = record(
        tmp_path_factory.mktemp("rust"), build("-p", "steptrace-interop-fixtures", "--bin", "twin"), level="2"
    )
    assert len({event["kind"] for event in recorded.events}) == 14
    return twin_of(recorded)


def test_cpp_records_what_rust_does(scenario, rust_twin):
    assert twin_of(scenario("twin", level="2")) == rust_twin


@pytest.mark.parametrize("compiler", ["gcc -std=c11 -O2", f"clang -std=c11 {SANITIZERS}"], ids=["gcc", "clang"])
def test_c_records_what_rust_does(compiler, rust_twin, tmp_path):
    program = compile_to(tmp_path / "twin", compiler, ["twin.c"], *shared_library())
    assert twin_of(record(tmp_path, program, level="2")) == rust_twin


def test_any_text_is_a_name_and_only_a_literal_is_kept_in_the_site(scenario):
    recorded = scenario("names")
    assert recorded.names() == [
        *["one", "yes", "four", "nay", "defined", 'a "quoted" \\ naïve', "names"],
        *["view", "s" * 40, "piece", "interned", "\ufffd!", "(unnamed)"],
    ]
    assert recorded.one("four")["op_type"] == "four"


def test_values_keep_their_types(scenario):
    recorded = scenario("values")
    fields = {event["name"]: event["fields"] for event in recorded.events}
    assert recorded.one("long list")["is_cut"]
    assert fields.pop("long list")["items"].startswith("[1, 1, ")
    assert fields == {
        "numbers": {
            "least": str(-(2**63)),
            "most": str(2**64 - 1),
            "narrow": "-7",
            "float": "1.5",
            "enum": "-2",
            "bits": "5",
            "bool": "false",
        },
        "texts": {"temporary": "a" * 30 + "b", "empty": "", "interned": "name"},
        "lists": {
            "ints": "[-1, 2]",
            "longs": "[-3, 4]",
            "sizes": f"[1, {2**64 - 1}]",
            "linked": "[5, 6]",
            "empty": "[]",
        },
        "optionals": {"present": "[7]"},
        "odd names": {"a_b": "1", "_": "2", "last": "3"},
        "mixed": {"first": "1", "second": "3"},
        "later": {"x": "[8]", "y": "[8]"},
    }
    options = recorded.one("mixed")["options"]
    assert [options.get(name) for name in ("from", "to", "bytes", "id")] == ["a", "b", "2", None]
    assert '"mixed"' in Path(options["file"]).read_text().splitlines()[int(options["line"]) - 1]


def test_times_of_both_clocks_become_unix_time(scenario):
    recorded = scenario("times")
    system = recorded.one("system")
    assert (system["start_ns"], system["end_ns"]) == (18 * 10**17, 18 * 10**17 + 5_000_000)
    assert (recorded.one("before")["start_ns"] - recorded.one("steady")["start_ns"]) / 1e9 == pytest.approx(
        1000, abs=100
    )


def test_a_category_and_a_level_can_be_chosen_at_run_time(scenario):
    recorded = scenario("choices", level="0,forward=2,backward=1,step=1")
    assert [(event["name"], event["category"], event["level"]) for event in recorded.events] == [
        ("chosen", "forward", 1),
        ("chosen", "forward", 2),
        ("chosen", "backward", 1),
        ("step", "step", 1),
        ("traced", "backward", 3),
    ]


@pytest.mark.parametrize(("level", "evaluated"), [("", 0), ("0", 0), ("0,user=1", 4), ("1", 6), ("2", 9), ("4", 9)])
def test_arguments_are_evaluated_once_and_only_if_their_category_is_on(scenario, level, evaluated):
    assert int(scenario("arguments", level=level).output) == evaluated


def test_guards_move_and_end_once(scenario):
    recorded = scenario("guards")
    first, second, third = map(recorded.one, ["first", "second", "third"])
    assert {event["status"] for event in recorded.events} == {"Complete", None}
    assert first["end_ns"] <= recorded.one("first has ended")["start_ns"]
    assert recorded.one("second goes on")["start_ns"] <= third["end_ns"] <= second["end_ns"]
    assert (third["fields"], third["options"]["cancelled"]) == ({}, "true")
    assert (recorded.one("by id")["step"], recorded.one("moved")["step"]) == (6, 5)
    assert recorded.one("copied")["kind"] == "annotation"
    assert recorded.one("copied")["options"]["flow"] == recorded.one("effect")["options"]["follows"]


def test_threads_and_signal_handlers_can_be_first_at_a_site(scenario):
    recorded = scenario("races")
    indices = Counter(event["fields"]["index"] for event in recorded.events if event["name"] == "raced")
    assert indices == {str(index): 4 for index in range(100)}
    assert recorded.one("handler")["fields"] == {"signal": str(signal.SIGUSR1.value)}


def test_open_guards_survive_sigkill(scenario):
    stuck = scenario("killed", code=-signal.SIGKILL).one("stuck")
    assert (stuck["status"], stuck["step"]) == ("Open", 3)


def test_an_exception_marks_the_spans_that_it_unwinds(scenario, variant):
    if "no-exceptions" in variant:
        assert scenario("exceptions", code=2).events == []
        return
    recorded = scenario("exceptions")
    assert {event["name"]: {"panicked", "cleanup"} & set(event["options"]) for event in recorded.events} == {
        "catcher": set(),
        "step": {"panicked"},
        "detached": {"panicked"},
        "unwound": {"panicked"},
        "other thread": set(),
        "destructor": {"cleanup"},
        "thrown in a destructor": {"cleanup", "panicked"},
        "handler": set(),
        "unwound on a thread": {"panicked"},
    }


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_compiled_out_it_needs_no_library(compiler, tmp_path):
    command = f"{compiler} -std=c++17 -O0 -DSTEPTRACE_OFF"
    program = compile_to(tmp_path / "off", command, ["scenarios.cpp", "twin.cpp"])
    assert record(tmp_path, program, "twin").events == []
    assert record(tmp_path, program, "arguments").output == "0\n"


def test_plugins_share_one_recording_and_can_be_unloaded(tmp_path):
    def plugin(name, compiler):
        command = f'{compiler} -std=c++17 -O0 -shared -fPIC -DNAME="{name}"'
        return compile_to(tmp_path / f"{name}.so", command, ["plugin.cpp"], *shared_library())

    host = compile_to(tmp_path / "host", "gcc", ["host.c"], "-ldl")
    recorded = record(tmp_path, host, plugin("outer", "g++"), plugin("inner", "clang++"))
    assert [(event["name"], event["parent"]) for event in recorded.events] == [("outer", None), ("inner", "outer")] * 2
    assert sum(path.is_dir() for path in recorded.data.iterdir()) == 1


MISTAKES = {
    'STEPTRACE_REGION("a", 5);': "a level is from 1 to 4",
    'STEPTRACE_REGION("a", level);': "constant expression",
    'STEPTRACE_REGION("a").bytes(1);': "has no option `bytes`",
    'STEPTRACE_REGION("a").category(steptrace::Category::Wait);': "give the macro steptrace::Category::Any",
    "STEPTRACE_REGION(7);": "a name is a string",
    'STEPTRACE_INSTANT("a").field("b", &level);': "a value is a number",
    'STEPTRACE_INSTANT("a").field(buffer, 1);': "deleted function",
    'STEPTRACE_INSTANT("a").field(constant.name, 1);': "constant expression",
    'STEPTRACE_INSTANT("a").start(1.5);': "a time is Unix nanoseconds",
    'STEPTRACE_LAUNCH("a", "b");': "takes an integer",
}


@pytest.mark.parametrize("define", ["-DSTEPTRACE_OFF", "-USTEPTRACE_OFF"])
def test_mistakes_do_not_compile(define):
    lines = ["#include <steptrace.hpp>", "struct Tensor { char name[4]; };"]
    lines += [
        f"void f{index}(int level, char (&buffer)[4], const Tensor& constant) {{ {code} }}"
        for index, code in enumerate(MISTAKES)
    ]
    command = ["g++", "-std=c++20", "-fsyntax-only", "-fno-diagnostics-show-caret", define, "-I", INCLUDE, "-xc++", "-"]
    errors = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True, check=False).stderr
    for line, (code, message) in enumerate(MISTAKES.items(), start=3):
        assert f"<stdin>:{line}:" in errors and message in errors, code


def test_the_examples_of_the_manual_compile():
    first, *others = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)
    source = (PROGRAMS / "manual.hpp").read_text() + first
    source += "".join(f"void example{index}() {{\n{code}}}\n" for index, code in enumerate(others))
    command = ["clang++", "-std=c++17", *WARNINGS, "-fsyntax-only", "-I", INCLUDE, "-xc++", "-"]
    assert len(others) >= 4
    assert subprocess.run(command, input=source, capture_output=True, text=True, check=False).stderr == ""
