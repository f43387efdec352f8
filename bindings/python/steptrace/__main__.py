"""The `steptrace` command, which becomes the tool's binary."""

import os
import signal
import sys

from steptrace._paths import TOOL


def main() -> None:
    # Python ignores these, which the programs that `record` starts would inherit.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(TOOL, ["steptrace", *sys.argv[1:]])


if __name__ == "__main__":
    main()
