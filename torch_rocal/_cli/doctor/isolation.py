"""Calls functions in another process, so that a crash or a hang becomes an error. This file is also that process."""

import faulthandler
import os
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

OUTPUT_BYTES = 4000
STOPPING_SECONDS = 5  # A process that is stuck in a driver may never end.


class CallError(Exception):
    """`output` is the end of what the process wrote meanwhile."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Child:
    """After a failure the next call gets a new process, since an error on a GPU spoils all later calls."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Any], *arguments: Any, seconds: float | None) -> Any:
        process = self._process or self._start()
        start = os.fstat(self._log.fileno()).st_size
        try:
            self._pipe.send((function, arguments))
            has_result, result = self._pipe.recv() if self._pipe.poll(seconds) else (False, f"hung for {seconds} s")
        except (EOFError, ConnectionError):
            status = process.wait()
            has_result = False
            result = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
        if has_result:
            return result
        output = os.pread(self._log.fileno(), 1 << 24, start)[-OUTPUT_BYTES:].decode(errors="replace").strip()
        self.close()
        raise CallError(result, output)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            self._pipe.close()
            self._log.close()
            try:
                process.wait(STOPPING_SECONDS)
            except subprocess.TimeoutExpired:
                print(f"process {process.pid} does not stop; the GPU's driver may be stuck", file=sys.stderr)

    def _start(self) -> "subprocess.Popen[bytes]":
        self._pipe, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        with theirs:
            command = [sys.executable, "-u", __file__, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log, pass_fds=[theirs.fileno()]
            )
        self._pipe.send(sys.path)
        return self._process


def _serve(pipe: Connection) -> None:
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.path[:] = pipe.recv()
    while True:
        try:
            function, arguments = pipe.recv()
            pipe.send((True, function(*arguments)))
        except Exception as error:  # Once the parent has gone, this fails too, and ends the process.
            pipe.send((False, f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
