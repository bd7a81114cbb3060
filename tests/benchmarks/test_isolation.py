import os
import time

import pytest

from benchmarks import isolation
from benchmarks.isolation import run_in_turn, run_isolated


def test_only_the_measurement_is_held_to_its_cores():
    before = os.sched_getaffinity(0)
    assert run_isolated(lambda: {"value": len(os.sched_getaffinity(0))}, timeout=30, cores=1) == {"value": 1}
    assert os.sched_getaffinity(0) == before


@pytest.mark.parametrize(
    ("measure", "timeout", "message"),
    [
        (lambda: 1 / 0, 30, "ZeroDivisionError"),
        (lambda: os._exit(7), 30, "exit code 7"),
        (lambda: time.sleep(600), 0.2, "no result after 0.2 s"),
    ],
    ids=["exception", "crash", "hang"],
)
def test_a_failure_becomes_a_result(measure, timeout, message):
    assert message in run_isolated(measure, timeout=timeout)["error"]


def _process_id(shared):
    return {"value": shared}


def test_measurements_share_a_process_until_it_is_lost():
    measures = [_process_id, lambda _: 1 / 0, _process_id, lambda _: os._exit(7), _process_id]
    first, raised, second, crashed, third = run_in_turn(os.getpid, measures, timeout=30)
    assert "ZeroDivisionError" in raised["error"]
    assert "exit code 7" in crashed["error"]
    assert first["value"] == second["value"] != third["value"]


def test_a_broken_gpu_context_is_left_behind(monkeypatch):
    faults = []
    monkeypatch.setattr(isolation, "_gpu_works", lambda: not faults)

    def fault(_):
        faults.append(True)
        raise RuntimeError("illegal memory access")

    first, broken, last = run_in_turn(os.getpid, [_process_id, fault, _process_id], timeout=30)
    assert "illegal memory access" in broken["error"]
    assert list(last) == ["value"]
    assert last != first


def test_processes_are_not_replaced_for_ever():
    results = list(run_in_turn(os.getpid, [lambda _: os._exit(7)] * 6, timeout=30))
    assert ["not run" in result["error"] for result in results] == [False] * 4 + [True] * 2


def test_a_failure_to_set_up_fails_every_measurement():
    results = list(run_in_turn(lambda: 1 / 0, [_process_id] * 2, timeout=30))
    assert results == [{"error": "ZeroDivisionError: division by zero"}] * 2
