"""Runs each measurement in a process of its own.

A crash, a hang or a broken GPU context then costs one figure, and no measurement inherits another's threads or
caches. The process is forked, which saves importing torch each time, so the parent must never touch the GPU.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

import torch

from benchmarks.trial import Result


def run_isolated(measure: Callable[[], Result], *, timeout: float | None, cores: int | None = None) -> Result:
    """Returns what `measure` returns, or {"error": why}. With `cores`, the process may use only that many."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(measure, cores, sender))
    process.start()
    sender.close()
    try:
        if not receiver.poll(timeout):
            return {"error": f"no result after {timeout:g} s; raise --timeout if it is only slow"}
        return receiver.recv()
    except EOFError:
        process.join()
        return {"error": f"the process died with exit code {process.exitcode}"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With any workers or programs that it started.
        process.join()
        receiver.close()


def _child(measure: Callable[[], Result], cores: int | None, sender: Connection) -> None:
    os.setpgrp()
    try:
        if cores:
            allowed = sorted(os.sched_getaffinity(0))[:cores]
            os.sched_setaffinity(0, allowed)
            torch.set_num_threads(len(allowed))
        result = measure()
    except Exception as error:
        traceback.print_exc()
        result = {"error": f"{type(error).__name__}: {error}"}
    sys.stdout.flush()
    sender.send(result)
