"""The extension finds the library's functions at run time, so no compiler compares their types."""

import re
from pathlib import Path

BINDINGS = Path(__file__).parents[2]


def signatures(source, prefix):
    found = re.findall(rf"fn {prefix}(\w+)\(([^()]*)\)\s*(?:-> ([\w* ]+?))?\s*[;{{]", source)
    types = lambda arguments: [it.split(":")[1].strip() for it in arguments.split(",") if it.strip()]
    return {name: (types(arguments), result) for name, arguments, result in found}


def test_each_function_is_declared_as_the_library_defines_it():
    defined = signatures("".join(path.read_text() for path in (BINDINGS / "c/src").rglob("*.rs")), "steptrace_")
    table = (BINDINGS / "python/src/library.rs").read_text().split("\nfunctions! {")[1].split("\n}")[0]
    declared = signatures(table, "")
    assert len(declared) == table.count("fn ")
    assert declared == {name: defined.get(name) for name in declared}
