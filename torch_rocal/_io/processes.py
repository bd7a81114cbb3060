"""Starts the light processes that work beside a loader's."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# It gives the package a stand-in, whose `__init__` would import torch. `multiprocessing` would run the user's
# `__main__` again, and cannot start a process from a daemonic one. Ctrl-C is for the parent, which may well go on.
_PROGRAM = """# torch_rocal's helper
import importlib, json, signal, sys, types
signal.signal(signal.SIGINT, signal.SIG_IGN)
package = sys.modules["torch_rocal"] = types.ModuleType("torch_rocal")
package.__path__, sys.path[:], module, descriptors = json.loads(sys.argv[1])
importlib.import_module(module).serve(*descriptors)
"""


def start(
    module: str,
    *descriptors: int,
    folders: tuple[str, ...] = (),
    defaults: Mapping[str, str] = {},
    cwd: str | None = None,
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """It calls the module's `serve` with its end of a socket, and then the descriptors.

    `folders` are searched for modules last, and `defaults` are for its environment.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        for each in (ours, theirs):
            each.setblocking(True)  # Whatever the user's default timeout is.
        path = [*(os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)), *folders]
        passed = (theirs.fileno(), *descriptors)
        command = [
            sys.executable,
            "-S",
            "-c",
            _PROGRAM,
            json.dumps([[str(Path(__file__).parents[1])], path, module, passed]),
        ]
        try:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
            return subprocess.Popen(command, env={**defaults, **os.environ}, pass_fds=passed, cwd=cwd, **quiet), ours  # type: ignore[call-overload]
        except BaseException:
            ours.close()
            raise
