import os
import time

import pytest

from benchmarks.isolation import run_isolated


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
