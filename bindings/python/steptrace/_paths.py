"""Where the package keeps libsteptrace, its headers and the tool."""

import os

_PACKAGE = os.path.dirname(os.path.abspath(__file__))
TOOL = os.path.join(_PACKAGE, "bin", "steptrace")


def get_include() -> str:
    """The folder of `steptrace.h` and `steptrace.hpp`, for building an extension."""
    return os.path.join(_PACKAGE, "include")


def get_library_dir() -> str:
    """The folder of `libsteptrace.so`, for linking an extension with `-lsteptrace`."""
    return os.path.join(_PACKAGE, "lib")
