"""A project outside the checkout gets the library by `find_package`, by `FetchContent` and by pkg-config."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import tomllib
from harness import ROOT
from native import CMAKE_OPTIONS, record, run

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved, and whose build folder is gone."""
    scratch = tmp_path_factory.mktemp("installed")
    run("cmake", "-S", ROOT / "bindings/c", "-B", scratch / "build", *CMAKE_OPTIONS)
    run("cmake", "--build", scratch / "build")
    run("cmake", "--install", scratch / "build", "--prefix", scratch / "first")
    shutil.rmtree(scratch / "build")
    return (scratch / "first").rename(scratch / "moved here")


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).parent / "consumer", tmp_path / "my project")


def check_programs(folder):
    for language in ("c", "cpp"):
        for target, names in {"steptrace": ["step", "load"], "static": ["step", "load"], "off": []}.items():
            program = folder / f"{language}_{target}"
            assert record(folder, program).names() == names
            assert ("[libsteptrace.so]" in run("readelf", "--dynamic", program)) == (target == "steptrace")


def test_find_package(prefix, project):
    # This clang takes C++14 unless the target asks for more.
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED_VERSION={VERSION}", "-DCMAKE_CXX_COMPILER=clang++"]
    run("cmake", "-S", project, "-B", project / "build", *options)
    run("cmake", "--build", project / "build", "--parallel", "2")
    check_programs(project / "build")

    command = ["cmake", project / "build", "-DWANTED_VERSION=1000"]
    assert f"version: {VERSION}" in subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize("compiler", ["cc main.c", "c++ -std=c++17 main.cpp", "cc -static main.c"])
def test_pkg_config(prefix, project, compiler):
    folder = next(prefix.glob("lib*/**/pkgconfig"))

    def ask(*questions):
        return shlex.split(run("pkg-config", *questions, "steptrace", env={"PKG_CONFIG_PATH": str(folder)}))

    assert ask("--modversion") == [VERSION]
    *command, source = compiler.split()
    flags = ask("--cflags", "--libs", *(["--static"] if "-static" in command else []))
    run(*command, project / source, *flags, f"-Wl,-rpath,{folder.parent}", "-o", project / "main")
    recorded = record(project, project / "main")
    assert recorded.names() == ["step", "load"]
    assert "exited" in run(prefix / "bin/steptrace", "info", recorded.data)


def test_fetch_content(project, tmp_path):
    """It fetches the checkout's files from a repository of their own, and builds them from nothing."""
    repository = tmp_path / "steptrace.git"
    git = ["git", "-C", ROOT, "--git-dir", repository, "--work-tree", ROOT]
    run("git", "init", "--bare", "--initial-branch=main", repository)
    run(*git, "add", "--all", "--", ".", ":!shared")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", "All")

    folder = project / "build"
    options = [f"-DREPOSITORY={repository}", "-DSTEPTRACE_CARGO_PROFILE=dev", "-DCMAKE_INSTALL_LIBDIR=lib"]
    run("cmake", "-S", project, "-B", folder, "-G", "Ninja", *options)
    run("cmake", "--build", folder)
    check_programs(folder)
    assert "Linking" not in run("cmake", "--build", folder)

    installed = tmp_path / "installed"
    run("cmake", "--install", folder, "--prefix", installed)
    shutil.rmtree(folder)
    files = {str(path.relative_to(installed)) for path in installed.rglob("*") if path.is_file()}
    assert files == {"bin/cpp_steptrace", "lib/libsteptrace.so"}
    assert record(tmp_path, installed / "bin/cpp_steptrace").names() == ["step", "load"]
