"""Waits for the program to import torch, and then installs the hooks. `steptrace.pth` imports this if STEPTRACE is on.

Every Python process that inherits the variable runs this, so it imports nothing that Python has not loaded already.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# For each module that is awaited, the function of `steptrace._torch` that hooks it.
_INSTALLERS = {"torch": "install", "torch._dynamo": "install_in_dynamo"}


def _install(name: str) -> None:
    installer = _INSTALLERS.pop(name)
    try:
        from steptrace import _torch

        getattr(_torch, installer)()
    except Exception as error:  # noqa: BLE001 - the program must run on.
        _INSTALLERS.clear()
        print(f"steptrace: not recording PyTorch: {error!r}", file=sys.stderr)


class _Finder:
    """Lets the other finders find an awaited module, and has their loader tell when it has run.

    It stays in `sys.meta_path`: another thread may be walking that list, and would skip a finder.
    """

    def find_spec(self, name: str, path: "Any" = None, target: "ModuleType | None" = None) -> "ModuleSpec | None":
        if name not in _INSTALLERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, found), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs. A bare `find_spec` thus changes nothing."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if self._spec.name in _INSTALLERS:
            _install(self._spec.name)


sys.meta_path.insert(0, _Finder())
