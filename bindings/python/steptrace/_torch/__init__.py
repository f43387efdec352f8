"""Records a PyTorch program that has not been changed. `_steptrace_startup` calls this once torch is imported.

Each module hooks one part of torch. A hook that does not fit this version is left out, and the others work without it.

| Module | Hooks |
|---|---|
| `modules` | Calls of an `nn.Module` |
| `phases` | The data loader, backward and the optimizer |
| `steps` | Nothing. It finds the steps from what those two tell it |
| `collectives` | Collectives, sends and receives |
| `waits` | The waits for them |
| `borrowed` | Nothing. It keeps the hook of collectives from changing which thread needs the GIL |
| `callbacks` | Ops and `record_function` ranges, which the extension records |
| `pauses` | Garbage collection, compilation and `torch.save` |
"""

from collections.abc import Callable

from . import callbacks, collectives, dynamo, modules, pauses, phases, steps, waits
from .hooking import say_missing


def _install_each(installers: dict[str, Callable[[], None]]) -> None:
    for what, install in installers.items():
        try:
            install()
        except Exception as error:  # noqa: BLE001 - the program must run on.
            say_missing(what, error)


def install() -> None:
    steps.install()
    _install_each(
        {
            "ops, ranges and the completion of collectives": callbacks.install,
            "modules": modules.install,
            "the data loader": phases.install_in_loader,
            "backward": phases.install_in_backward,
            "optimizers": phases.install_in_optimizers,
            "collectives": collectives.install,
            "waits for collectives": waits.install,
            "garbage collection": pauses.install_in_collector,
            "torch.save": pauses.install_in_save,
        }
    )


def install_in_dynamo() -> None:
    _install_each({"compiled code": dynamo.hide_hooks, "compilation": pauses.install_in_compiler})
