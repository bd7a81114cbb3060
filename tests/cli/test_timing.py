from types import SimpleNamespace

import pytest
import torch

from torch_rocal._cli import timing

CPU = torch.device("cpu")


@pytest.fixture
def bursts(monkeypatch):
    """Batches of 10 images that come four at once, every 2 seconds of a simulated clock."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def batches():
        while True:
            clock.now += 2
            yield from [range(10)] * 4

    return batches()


@pytest.mark.parametrize("seconds", [0, 1, 5])
def test_whole_rounds_give_the_true_rate_of_a_bursty_source(bursts, seconds):
    assert timing.images_per_second(bursts, CPU, seconds, multiple_of=4) == 20


def test_a_window_lasts_at_least_the_time_asked(bursts):
    elapsed = []
    timing.images_per_second(bursts, CPU, 5, multiple_of=4, progress=elapsed.append)
    assert elapsed == [2] * 4 + [4] * 4 + [6] * 4
