#!/usr/bin/env python3
"""Compares the public surface with the listings in api/. With --update, it rewrites them.

A line may be added to a listing. A line that goes away breaks programs written against a release.
"""

import difflib
import html
import json
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CRATES = [
    "steptrace",
    *(f"steptrace-{name}" for name in ["analysis", "decode", "export", "import", "publish", "write"]),
]
SAMPLE = ROOT / "tests/data/format-1.0/recording"
JSON_COMMANDS = [["info"], ["summary"], ["steps"], ["stacks"], ["explain"], ["diff", str(SAMPLE)]]
# The sample has no fault and no live process, so these keys are taken from the source.
JSON_SOURCES = {
    "clean": "cli/src/commands/clean/*.rs",
    "control": "cli/src/commands/control.rs",
    "explain": "analysis/src/explain/**/*.rs",
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def plain(markup: str) -> str:
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", markup.replace("<div", " <div"))).split())


def declarations(page: Path) -> Iterator[str]:
    """An item's declaration, its own methods, and the traits that it implements."""
    markup = page.read_text().split('id="blanket-implementations"')[0]
    kind, name, _ = page.name.split(".")
    declaration = re.search(r'<pre class="rust item-decl">(.*?)</pre>', markup, re.DOTALL)
    if declaration is None:
        return
    yield f"{name}: " + (kind if kind in ("macro", "trait") else plain(declaration[1]))
    own = re.split(r'id="(?:deref-methods|trait-implementations|foreign-impls|implementors|synthetic-)', markup)[0]
    for header in re.findall(r'<h4 class="code-header">(.*?)</h4>', own, re.DOTALL):
        yield f"{name}: {plain(header)}"
    for header in map(plain, re.findall(r'<h3 class="code-header">(.*?)</h3>', markup, re.DOTALL)):
        if " for " in header and not re.search(r"Freeze|UnsafeUnpin|Structural", header):
            yield f"{name}: {header}"


def library(crate: str) -> Iterator[str]:
    folder = ROOT / "target/doc" / crate.replace("-", "_")
    for link in re.findall(r'<li><a href="([\w/]+\.\w+\.html)"', (folder / "all.html").read_text()):
        module = "".join(f"{part}::" for part in Path(link).parent.parts)
        yield from (module + line for line in declarations(folder / link))


def c_abi() -> Iterator[str]:
    """What steptrace.h declares. A struct's members are numbered, since their order is part of the ABI."""
    header = re.sub(r"//.*|/\*(?s:.*?)\*/", "", (ROOT / "bindings/c/include/steptrace.h").read_text())
    generated, inline = header.split("#pragma GCC visibility pop")
    yield from re.findall(r"^#define \w+ .+", generated, re.MULTILINE)
    yield from re.findall(r"^#define STEPTRACE_[A-Z_]*[A-Z]\(.*?\)", inline, re.MULTILINE)
    yield from (f"inline {it}" for it in re.findall(r"^STEPTRACE_INLINE (.*[a-z]\(.*\)) \{", inline, re.MULTILINE))
    for name, parameters in re.findall(r"^STEPTRACE_DEFINE_VALUE_\((\w+), (\(.*?\))", inline, re.MULTILINE):
        yield f"inline steptrace_value {name}{parameters}"
    yield from re.findall(r"\w+ steptrace_gate\[\w+\];", inline)
    compound = r"typedef ((?:struct|union) \w+) \{(.*?)\} \w+;"
    for name, members in re.findall(compound, generated, re.DOTALL):
        yield from (f"{name} {at:02}: {member.strip()}" for at, member in enumerate(members.split(";")[:-1]))
    others = re.sub(r'^(#|extern "C"|\}).*', "", re.sub(compound, "", generated, flags=re.DOTALL), flags=re.MULTILINE)
    yield from (" ".join(declaration.split()) for declaration in others.split(";")[:-1])


def settings() -> Iterator[str]:
    source = (ROOT / "src/store/settings/environment.rs").read_text()
    yield from (f"variable {name}" for name in re.findall(r'"(STEPTRACE\w*)"', source))
    yield from (f"feature {name}" for name in tomllib.loads((ROOT / "Cargo.toml").read_text())["features"])


def key_paths(value: object, path: str) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(".fields"):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")


def serialized_keys(source: str) -> Iterator[str]:
    """The keys of the structs, and of the variants on one line, that derive `Serialize`."""
    enums = r"#\[derive\([^)]*Serialize[^)]*\)\]\n(?:#.*\n)*[^\n]*enum [^\n]*\{\n((?: .*\n)*)"
    for body in re.findall(enums, source):
        for fields in re.findall(r"^ {4}\w+ \{ (.*) \},$", body, re.MULTILINE):
            yield from re.findall(r"(\w+): ", fields)
    structs = r"#\[derive\([^)]*Serialize[^)]*\)\]\n(?:#.*\n)*[^\n]*struct [^\n]*\{\n((?: .*\n)*)"
    for body in re.findall(structs, source):
        for attributes, field in re.findall(r"((?: +[#/].*\n)*) {4}(?:pub\S* )?(\w+):.*\n", body):
            if not re.search(r"serde\(.*\b(skip|flatten)\b", attributes):
                renamed = re.search(r'rename = "(\w+)"', attributes)
                yield renamed[1] if renamed else field


def tool() -> Iterator[str]:
    binary = ROOT / "target/debug/steptrace"
    commands = output_of(binary, "--help").split("Commands:")[1].split("Options:")[0]
    for command in re.findall(r"^  (?!help)([a-z]+)", commands, re.MULTILINE):
        yield command
        usage = output_of(binary, command, "-h")
        yield from (f"{command} {flag}" for flag in re.findall(r"^ {2,6}((?:-\w, )?--[\w-]+)", usage, re.MULTILINE))
    for words in JSON_COMMANDS:
        yield from key_paths(json.loads(output_of(binary, *words, SAMPLE, "--json")), f"{words[0]} --json ")
    for command, source in JSON_SOURCES.items():
        for path in (ROOT / "tools").glob(source):
            yield from (f"{command} --json has {key}" for key in serialized_keys(path.read_text()))


def main() -> int:
    output_of("cargo", "doc", "--quiet", "--workspace", "--no-deps")
    output_of("cargo", "build", "--quiet", "--package", "steptrace-cli")
    listings = {crate: library(crate) for crate in CRATES}
    listings |= {"c": c_abi(), "settings": settings(), "tool": tool()}
    differences: list[str] = []
    for name, lines in listings.items():
        path, found = ROOT / "api" / f"{name}.txt", [f"{line}\n" for line in sorted(set(lines))]
        if sys.argv[1:] == ["--update"]:
            path.write_text("".join(found))
        kept = path.read_text().splitlines(True) if path.exists() else []
        differences += difflib.unified_diff(kept, found, f"api/{name}.txt", "now", n=0)
    if differences:
        print("".join(differences), "If this is meant, run scripts/public_api.py --update", sep="\n")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
