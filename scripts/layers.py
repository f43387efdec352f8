#!/usr/bin/env python3
"""Checks the shape of the recorder's source.

A *module* here is a file or a folder right under a layer, with all that is in it. The whole of `os` is one. The rules:

- A module uses only its own layer and those below it, and no modules use one another in a circle.
- A type's methods are in the type's own module, since calling one needs no import that could be checked.
- The process's state is in `runtime/process.rs`. Any other static is in `STATICS`, with its reason.
"""

import graphlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

LAYERS = ["os", "store", "runtime", "api", "integrations"]

# For each file: its statics, why they are not in the process's struct, and what a fork does to them.
STATICS = {
    "runtime/process.rs": ("PROCESS", "The struct itself."),
    "runtime/gate/mod.rs": ("GATE", "A macro reads it with one load, on a cache line of its own. A fork resets it."),
    "runtime/thread/mod.rs": ("THREAD", "Per thread. A fork empties that of the thread which is left."),
    "runtime/collector.rs": ("IS_IN_CALLBACK", "Per thread, for the length of a call."),
    "runtime/lifecycle.rs": ("BEFORE_MAIN AFTER_EXIT_HANDLERS", "Constants for the loader."),
    "store/names/mod.rs": (
        "ENTRIES INDEX ALLOTTED DYNAMIC_NAMES LABELS NOTES MIRROR MIRRORED",
        "Names are made before a recording, and on the hot path. A fork keeps them, and stops the mirror.",
    ),
    "store/names/hints.rs": ("HINTS", "The hot path's cache of that table. A fork keeps it."),
    "store/recording/description.rs": ("IDENTITY", "A cache that carries its generation."),
    "store/recording/location.rs": ("HAS_WARNED", "A fork keeps it, so that a server warns once."),
    "store/snapshot.rs": ("NEXT", "Only makes names differ, beside the pid."),
    "os/mod.rs": ("GENERATION WRITTEN ZEROS", "Counts the forks. A fork does not repeat the warnings."),
    "os/ancestry.rs": ("LOADED_IN", "A fork keeps it, to know its parent."),
    "os/clock.rs": (
        "USE_COUNTER CHOICE ORIGIN KEPT INSTANT_ORIGIN",
        "A fork keeps the clock. The last has a generation.",
    ),
    "os/unix.rs": ("HOOKED KEY ON_EXIT", "They mirror the C library's hooks, which a fork keeps."),
    "os/not_unix.rs": ("ORIGIN HOOKED HOOK", "There are no forks."),
    "os/bus_errors.rs": (
        "NEWEST HANDLERS HOSTS_ACTIONS SEVERED_IN REPORTED_IN",
        "For the signal handler, which a fork keeps.",
    ),
    "os/published.rs": ("NEWEST", "Only for leak checkers, and a fork keeps what it lists."),
    "os/witness.rs": ("MUTEX OWNER IS_HELD", "They carry the pid that they belong to."),
    "os/mapping.rs": ("UNSEEN_SPARE_BYTES", "About the file system, which a fork keeps."),
    "os/linux_files.rs": ("ROOT", "About the root folder, which a fork keeps."),
    "integrations/tracing/callsite.rs": ("BUCKETS", "A cache of `tracing`'s call sites, which a fork keeps."),
    "integrations/tracing/interest.rs": ("EVER_LEASED ANSWERS RENEWALS", "They mirror `tracing`'s own cache."),
    "integrations/tracing/entries.rs": ("ENTRIES", "Per thread."),
    "integrations/tracing/fields.rs": ("WORDS TEXT", "Per thread."),
    "integrations/tracing/neighbour.rs": ("ASKED", "Per thread."),
}

NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|r(#+)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
Names = tuple[str, ...]


def tokens_of(source: str) -> list[str]:
    return re.findall(r"::|'?\w+|\S", NOT_CODE.sub(" ", source)) + [";"]


def read_tree(tokens: list[str], at: int, prefix: Names) -> tuple[list[tuple[Names, str]], int]:
    """Reads a path, or a tree of them as `use` has. Returns each with the name that it gets, and where they end."""
    if tokens[at] == "{":
        paths: list[tuple[Names, str]] = []
        while tokens[at] != "}" and tokens[at + 1] != "}":
            branch, at = read_tree(tokens, at + 1, prefix)
            paths += branch
        return paths, tokens.index("}", at) + 1
    path = prefix if tokens[at] == "self" and prefix else (*prefix, tokens[at])
    if tokens[at + 1] == "::" and tokens[at + 2] != "<":
        return read_tree(tokens, at + 2, path)
    return ([(path, tokens[at + 2])], at + 3) if tokens[at + 1] == "as" else ([(path, path[-1])], at + 1)


def paths_in(tokens: list[str], own: Names) -> Iterator[tuple[Names, Names, str]]:
    """Each path into this crate: the Rust module that it is written in, the path from the root, and its name there."""
    inline: list[str | None] = []
    for at, token in enumerate(tokens[:-1]):
        here = (*own, *filter(None, inline))
        is_start = token in ("crate", "super", "self") or not own and token in LAYERS
        if token == "{":
            inline.append(tokens[at - 1] if tokens[at - 2] == "mod" else None)
        elif token == "}":
            inline.pop()
        elif is_start and tokens[at - 1] != "::" and (tokens[at + 1] == "::" or tokens[at - 1] in ("use", "crate")):
            for written, name in read_tree(tokens, at, ())[0]:
                path = here
                for part in written:
                    path = {"crate": (), "super": path[:-1], "self": path}.get(part, (*path, part))
                yield here, () if tokens[at - 1] == "crate" else path, name


def module_of(path: Names) -> Names | None:
    length = 1 if path[:1] == ("os",) else 2
    return path[:length] if len(path) >= length and path[0] in LAYERS and "*" not in path[:length] else None


def problems(src: Path, statics: Mapping[str, tuple[str, str]]) -> Iterator[str]:
    files = {file.relative_to(src).as_posix(): tokens_of(file.read_text()) for file in sorted(src.rglob("*.rs"))}
    places = {file: tuple(file.removesuffix(".rs").removesuffix("/mod").split("/")) for file in files}
    # Where each name that the root offers comes from. One from another crate has no place here.
    root = files.pop("lib.rs")
    exports: dict[Names, Names | None] = {}
    for at in (at for at, token in enumerate(root) if token == "use"):
        exports |= {(name,): None for _, name in read_tree(root, at + 1, ())[0] if name != "*"}
    exports |= {(*here, name): path for here, path, name in paths_in(root, ())}
    types: dict[Names | None, set[str]] = {}
    for file, tokens in files.items():
        defined = list(zip(tokens, tokens[1:], tokens[2:]))
        exports |= {(name,): places[file] for word, _, name in defined if word == "macro_rules"}
        own_types = types.setdefault(module_of(places[file]), set())
        own_types.update(name for word, name, _ in defined if word in ("struct", "enum"))

    uses: dict[Names, set[Names]] = {}
    for file, tokens in files.items():
        own = module_of(places[file])
        if own is None and (places[file][0] not in LAYERS or {"use", "fn", "static"} & set(tokens)):
            yield f"{file}: code belongs in a module of a layer"
        if own is None:
            continue
        for _, written, _ in paths_in(tokens, places[file]):
            known = [name for name in (written[:2], written[:1], (*written[:1], "*")) if name in exports]
            path = exports[known[0]] if known and module_of(written) is None else written
            if path is None:
                continue
            used = module_of(path)
            if used is None:
                yield f"{file}: `{'::'.join(('crate', *written))}` does not say which module it uses"
            elif LAYERS.index(used[0]) > LAYERS.index(own[0]):
                yield f"{file}: `{'::'.join(('crate', *written))}` goes up, to {used[0]}"
            elif used != own:
                uses.setdefault(own, set()).add(used)
        code = " ".join(tokens)
        for header in re.findall(r"(?:^|[;{}\]] )impl ([^{]*){", code):
            while re.search("<[^<>]*>", header):
                header = re.sub("<[^<>]*>", "", header.replace("- >", ""))
            words = header.split(" where ")[0].split()
            if not {"for", "$"} & set(words) and (name := words[-1]) not in types[own]:
                yield f"{file}: the methods of `{name}` belong in its own module"
        # A call site's static holds only its id in the name table.
        found = set(re.findall(r"(?<!')\bstatic (?:mut )?(\w+) :", code)) - {"SITE"}
        listed = set(statics.get(file, ("", ""))[0].split())
        yield from (f"{file}: put `{name}` in runtime/process.rs, or list it with a reason" for name in found - listed)
        yield from (f"{file}: `{name}` is listed, and is not there" for name in listed - found)
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        yield "these modules use one another in a circle: " + " <- ".join("::".join(it) for it in error.args[1])


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(__file__).resolve().parent.parent / "src", STATICS)) or 0)
