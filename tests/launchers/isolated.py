"""Runs a command as in a fresh container: with its own pids, host name and /dev/shm, and only loopback.

Launchers listen on every interface, so none may be started in any other way.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys

SIOCSIFFLAGS = 0x8914
IFF_UP = 1
INSIDE = "--inside"


def enter(command: list[str]) -> None:
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    namespaces = ["--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    os.execvp("unshare", ["unshare", *as_root, *namespaces, sys.executable, __file__, INSIDE, *command])


def run_inside(command: list[str]) -> None:
    if os.getpid() != 1:
        sys.exit("this is no fresh namespace")
    socket.sethostname("localhost")
    # OpenMP makes a file there for each pid, and aborts if a process of another namespace is making the same one.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execvp(command[0], command)


if __name__ == "__main__":
    if sys.argv[1] == INSIDE:
        run_inside(sys.argv[2:])
    else:
        enter(sys.argv[1:])
