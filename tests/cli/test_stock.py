import multiprocessing
import random
from contextlib import closing

import pytest
import torch
from PIL import Image
from torchvision import transforms as tv

from torch_rocal._cli import stock
from torch_rocal._cli.photos import write_photos
from torch_rocal._cli.pipeline import MEAN, STD


@pytest.mark.parametrize("normalize_in_workers", [True, False])
def test_the_stock_loader_does_torchvisions_work(tmp_path, monkeypatch, normalize_in_workers):
    (path,) = write_photos(tmp_path, 1)
    monkeypatch.setattr(stock, "draw_crop", lambda width, height: (10, 20, 310, 220))
    batches = stock.stock_batches(
        [str(path)], batch_size=40, workers=0, device=torch.device("cpu"), normalize_in_workers=normalize_in_workers
    )
    with Image.open(path) as photo:
        crop = tv.functional.resized_crop(photo, top=20, left=10, height=200, width=300, size=[224, 224])
    expected = tv.Normalize(MEAN, STD)(tv.ToTensor()(crop))

    images = next(batches)
    plain = sum(torch.allclose(image, expected, atol=1e-5) for image in images)
    flipped = sum(torch.allclose(image, expected.flip(-1), atol=1e-5) for image in images)
    assert plain > 0 and flipped > 0 and plain + flipped == 40


@pytest.mark.parametrize("size", [(500, 375), (40, 900), (900, 40)])
def test_crops_are_as_large_as_torchvisions(size):
    random.seed(0)
    torch.manual_seed(0)
    boxes = [stock.draw_crop(*size) for _ in range(2000)]
    assert all(0 <= left < right <= size[0] and 0 <= top < bottom <= size[1] for left, top, right, bottom in boxes)

    crop, image = tv.RandomResizedCrop(224), Image.new("L", size)
    theirs = [crop.get_params(image, crop.scale, crop.ratio) for _ in boxes]
    area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
    assert area == pytest.approx(sum(height * width for _, _, height, width in theirs), rel=0.05)


def test_closing_the_batches_stops_the_workers(tmp_path):
    paths = [str(path) for path in write_photos(tmp_path, 1)]
    before = set(multiprocessing.active_children())
    batches = stock.stock_batches(paths, batch_size=2, workers=1, device=torch.device("cpu"), normalize_in_workers=True)
    with closing(batches):
        next(batches)
        workers = set(multiprocessing.active_children()) - before
    assert len(workers) == 1
    assert not workers.pop().is_alive()
