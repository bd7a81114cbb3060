"""Where recording is off, fails or gains nothing, the dataset runs as before and the loader says why."""

import inspect

import numpy as np
import pytest
import torch
from loading import STOCK_WAY
from PIL import Image
from recorded import Samples, assert_on_device, compare, is_stand_in, opened, small

import torch_rocal
from torch_rocal._loader import starting
from torch_rocal._ops.toolchain import BuildError
from torch_rocal._record import checks, cores, pictures, session

pytestmark = pytest.mark.filterwarnings(f"ignore:.*{STOCK_WAY}")
CPU = torch.device("cpu")


def test_a_dataset_that_caches_its_results_is_soon_left_alone(paths):
    cache = {}
    dataset = Samples(80, lambda n: cache.setdefault(n, small(Image.open(paths[n % 12]))))
    list(loader := torch_rocal.DataLoader(dataset, 4, device=CPU))
    assert sum(type(tensor) is not torch.Tensor for tensor in cache.values()) == 20
    assert "keeps its images" in loader.explain()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_kind_that_differs_from_the_installed_library_is_left_to_it(paths, monkeypatch, workers):
    monkeypatch.setitem(cores._FILTERS, Image.BICUBIC, "bilinear")
    monkeypatch.setattr(checks, "_passed", type(checks._passed)())
    checks.verdicts.pop("resize 3", None)
    loader = compare(opened(paths), CPU, num_workers=workers)
    assert "Not recorded, since the installed library gives other pixels: resize 3" in loader.explain()
    assert checks.verdicts.pop("resize 3") is False


def test_record_false_turns_it_off(paths):
    loader = torch_rocal.DataLoader(opened(paths, is_stand_in), 12, device=CPU, record=False)
    with pytest.warns(UserWarning, match=STOCK_WAY):
        assert not next(iter(loader)).any()


@pytest.mark.parametrize("workers", [0, 2])
def test_explain_names_the_line_that_forced_pixels_and_its_share(paths, workers):
    def make(n):
        image = Image.open(paths[n])
        if n % 4 == 3:
            image.getpixel((0, 0))
        return small(image)

    explained = compare(Samples(12, make), CPU, num_workers=workers).explain()
    line = inspect.getsourcelines(make)[1] + 3
    assert f"in 25.0% of the samples, at {__file__}:{line}\n    image.getpixel((0, 0))\n" in explained


def test_the_warning_and_require_fast_path_name_the_line(paths):
    dataset = opened(paths, lambda image: image.getpixel((0, 0)))
    with pytest.raises(RuntimeError, match=f"needs pixels at {__file__}:"):
        next(iter(torch_rocal.DataLoader(dataset, device=CPU, require_fast_path=True)))
    next(iter(torch_rocal.DataLoader(opened(paths), device=CPU, require_fast_path=True)))
    with pytest.raises(ValueError, match="cannot be honoured"):
        next(iter(torch_rocal.DataLoader(opened(paths), device=CPU, mode="GRAY")))


def test_recording_rests_where_it_gains_nothing(paths, monkeypatch):
    monkeypatch.setattr(session, "_PATIENCE", 4)
    monkeypatch.setattr(session, "_REST", 4)
    flags = torch_rocal.DataLoader(opened(paths * 2, is_stand_in), 2, device=CPU)
    assert [not batch[0] for batch in flags][:8] == [False, False, True, True, True, False, False, True]


def test_without_a_compiler_a_dataset_runs_as_before(paths, monkeypatch):
    def fail():
        raise BuildError("no compiler")

    monkeypatch.setattr(pictures, "host_library", fail)
    monkeypatch.setattr(pictures, "_library", pictures._library.__wrapped__)
    colors = np.zeros((8, 8, 3), np.uint8)
    loader = compare(Samples(4, lambda n: [small(Image.open(paths[n])), small(Image.fromarray(colors))]), CPU)
    assert_on_device(loader, 0, "cannot be built")


def test_without_the_devices_kernels_the_cpu_does_their_work(paths, hardware, monkeypatch):
    monkeypatch.setattr(starting, "builds_for", lambda _: False)
    compare(opened(paths), hardware)
