"""Runs measurements in other processes.

A crash, a hang or a broken GPU context then costs one figure. The process is forked, which saves importing torch each
time, so the parent must never touch the GPU.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import torch

from benchmarks.trial import Result

MAX_PROCESSES = 4  # A fault that every measurement meets would otherwise cost a start for each.

Receive = Callable[[float | None], Result]  # Takes a timeout.


def run_isolated(measure: Callable[[], Result], *, timeout: float | None, cores: int | None = None) -> Result:
    """Returns what `measure` returns, or {"error": why}. With `cores`, the process may use only that many.

    The process is its own, so it inherits no threads or caches from another measurement.
    """
    with _process(partial(_measure_once, measure, cores)) as receive:
        try:
            return receive(timeout)
        except ChildProcessError as error:
            return {"error": str(error)}


def run_in_turn(
    set_up: Callable[[], Any], measures: Sequence[Callable[[Any], Result]], *, timeout: float
) -> Generator[Result, None, None]:
    """Gives the result of each measure, which is called with what `set_up` returns.

    They share one process. If that is lost, those that are left get a new one.
    """
    done, reason = 0, f"not run, since {MAX_PROCESSES} processes were lost"
    for _ in range(MAX_PROCESSES):
        with _process(partial(_measure_all, set_up, measures[done:])) as receive:
            try:
                if error := receive(None).get("error"):
                    reason = error
                    break
                while done < len(measures):
                    result = receive(timeout)
                    done += 1
                    yield result
                    if result.get("context_lost"):
                        break
            except ChildProcessError as error:
                done += 1
                yield {"error": str(error)}
        if done == len(measures):
            return
    for _ in measures[done:]:
        yield {"error": reason}


@contextlib.contextmanager
def _process(produce: Callable[[], Iterator[Result]]) -> Iterator[Receive]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(produce, sender))
    process.start()
    sender.close()

    def receive(timeout: float | None) -> Result:
        if not receiver.poll(timeout):
            raise ChildProcessError(f"no result after {timeout:g} s; raise --timeout if it is only slow")
        try:
            return receiver.recv()
        except EOFError:
            process.join()
            raise ChildProcessError(f"the process died with exit code {process.exitcode}") from None

    try:
        yield receive
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With any workers or programs that it started.
        process.join()
        receiver.close()


def _child(produce: Callable[[], Iterator[Result]], sender: Connection) -> None:
    os.setpgrp()
    try:
        for result in produce():
            sys.stdout.flush()
            sender.send(result)
    except Exception as error:
        sender.send(_failure(error))


def _measure_once(measure: Callable[[], Result], cores: int | None) -> Iterator[Result]:
    if cores:
        allowed = sorted(os.sched_getaffinity(0))[:cores]
        os.sched_setaffinity(0, allowed)
        torch.set_num_threads(len(allowed))
    yield measure()


def _measure_all(set_up: Callable[[], Any], measures: Sequence[Callable[[Any], Result]]) -> Iterator[Result]:
    shared = set_up()
    yield {}
    for measure in measures:
        try:
            result = measure(shared)
        except Exception as error:
            result = _failure(error)
        yield result if _gpu_works() else result | {"context_lost": True}


def _gpu_works() -> bool:
    """After a fault in a kernel, every later call on the GPU fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True


def _failure(error: Exception) -> Result:
    traceback.print_exception(error)
    sys.stdout.flush()
    return {"error": f"{type(error).__name__}: {error}"}
