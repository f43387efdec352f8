"""The package as it is installed."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest
import steptrace

BIN = Path(sys.executable).parent


def test_it_is_one_abi3_wheel_that_needs_nothing():
    installed = importlib.metadata.distribution("steptrace")
    assert "Tag: cp310-abi3-" in installed.read_text("WHEEL")
    assert all("extra ==" in requirement for requirement in installed.requires)
    assert installed.version == steptrace.__version__
    names = {str(file) for file in installed.files}
    assert {"steptrace/py.typed", "steptrace/_native.pyi", "steptrace.pth"} <= names
    assert {"steptrace.h", "steptrace.hpp"} <= {path.name for path in Path(steptrace.get_include()).iterdir()}


def test_the_tag_holds_for_the_library_and_the_tool_too():
    """maturin looks only at the extension."""
    tag = re.search(r"manylinux_2_(\d+)", importlib.metadata.distribution("steptrace").read_text("WHEEL"))
    for file in ("lib/libsteptrace.so", "bin/steptrace"):
        about = subprocess.check_output(["objdump", "-p", Path(steptrace.__file__).parent / file], text=True)
        assert all(re.match(r"lib(c|m|gcc_s|dl|rt|pthread)\.|ld-", it) for it in re.findall(r"NEEDED +(.*)", about))
        assert not tag or max(map(int, re.findall(r"GLIBC_2\.(\d+)", about))) <= int(tag[1])


def test_the_command_records_with_no_compiler_in_sight(tmp_path):
    program = "import steptrace\nwith steptrace.region('from Python'): pass"
    done = subprocess.run(
        ["steptrace", "record", "--", "python", "-I", "-c", program],
        env={"PATH": str(BIN)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "from Python" in done.stdout + done.stderr


def test_the_command_gives_nvtx_the_wheels_library(tmp_path):
    command = [BIN / "steptrace", "record", "--", "printenv", "NVTX_INJECTION64_PATH"]
    shown = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[0]
    assert Path(shown).samefile(Path(steptrace.get_library_dir(), "libsteptrace.so"))


def test_the_command_passes_on_no_ignored_signal(tmp_path):
    show = ["grep", "SigIgn", "/proc/self/status"]
    recorded = subprocess.run([BIN / "steptrace", "record", "--", *show], cwd=tmp_path, capture_output=True, check=True)
    assert subprocess.check_output(show) in recorded.stdout


@pytest.mark.parametrize("first", ["steptrace", "extension"])
def test_an_extension_in_c_shares_the_recorder(record, tmp_path, first):
    source = Path(__file__).with_name("extension.c")
    flags = [f"-I{steptrace.get_include()}", f"-L{steptrace.get_library_dir()}", "-lsteptrace"]
    variables = {}
    if first == "extension":
        # It brings a copy of its own, which Python then has to use.
        (tmp_path / "libsteptrace.so").write_bytes(Path(steptrace.get_library_dir(), "libsteptrace.so").read_bytes())
        flags.append(f"-Wl,-rpath,{tmp_path}")
        variables["LD_PRELOAD"] = str(tmp_path / "extension.so")
    subprocess.run(["cc", "-shared", "-fPIC", source, *flags, "-o", tmp_path / "extension.so"], check=True)
    recorded = record(
        """
        import ctypes
        with steptrace.step(5), steptrace.region("in Python"):
            ctypes.CDLL("./extension.so").work()
        """,
        **variables,
    )
    span = recorded.spans()["in C"]
    assert (span["inside"], span["step"]) == ("in Python", 5)
    assert len(recorded.run.info().processes) == 1


def test_the_stubs_check_a_users_program(tmp_path):
    (tmp_path / "user.py").write_text(
        "import steptrace\n"
        "@steptrace.region\n"
        "def load(rows: int) -> str: return ''\n"
        "with steptrace.step(7), steptrace.region('load', category='input', rows=64) as span:\n"
        "    span.field('a', load('many'))\n"
        "print(steptrace.open('data').explain(step=7).findings)\n"
        "steptrace.collective('AllReduce', group='dp')\n"
    )
    found = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert [line.split(":")[1] for line in found.stdout.splitlines() if ": error:" in line] == ["5", "7"], found.stdout
