"""Compares a function of whole batches with a reference that takes one image, in every form that a batch can have."""

import functools
import random
from unittest import mock

import pytest
import torch
from pictures import picture, to_tensor
from torchvision.transforms.v2.functional import _geometry

from torch_rocal import ImageBatch
from torch_rocal._batch import from_list

DTYPES = (torch.uint8, torch.float32, torch.float16, torch.bfloat16)
# To both sides of a thread's four pixels and a tile's 32.
SIZES = ((1, 1), (1, 5), (2, 3), (3, 4), (7, 1), (32, 31), (33, 32), (9, 33), (5, 66))
_NUDGES = [(x, y) for x in (-1e-3, 1e-3) for y in (-1e-3, 1e-3)]


def white(dtype):
    return 255 if dtype == torch.uint8 else 1


@functools.cache
def sample(height, width, dtype=torch.uint8, channels=3, seed=0):
    """It is shared, and must not be changed."""
    image = to_tensor(picture(height, width, seed))[:channels].contiguous()
    return image if dtype == torch.uint8 else (image / 255).to(dtype)


def ragged(images, device):
    return from_list([image.to(device) for image in images])


def in_levels(images):
    return images.cpu().double() * (255 / white(images.dtype))


def widened(image):
    """Torchvision's kernels compute in the image's own type, so at half precision they are no reference."""
    return image.float() if image.is_floating_point() else image


def assert_within_a_level(result, expected, label=None):
    """`expected` may be a list of images, and then each value must be near that of any one of them."""
    candidates = expected if isinstance(expected, list) else [expected]
    assert result.shape == candidates[0].shape, label
    levels = in_levels(result)
    errors = functools.reduce(torch.minimum, [(levels - in_levels(each)).abs() for each in candidates])
    assert (errors <= 1).all(), f"{label}: {(~(errors <= 1)).sum()} values are off, by up to {errors.max():.2f} levels"


def at_ties(warp):
    """What torchvision's `warp()` gives when each place in the source is a thousandth of a pixel off, in each way."""
    original, results = _geometry.grid_sample, []
    for nudge in _NUDGES:

        def nudged(images, grid, nudge=nudge, **options):
            return original(images, grid + 2 * torch.tensor(nudge) / torch.tensor(images.shape[:1:-1]), **options)

        with mock.patch.object(_geometry, "grid_sample", nudged):
            results.append(warp())
    return results


def _layouts(batch):
    count, channels, height, width = batch.shape
    sliced = batch.new_zeros((count, channels + 1, 2 * height, width + 3))[:, 1:, ::2, 1:-2]
    planar, packed = (batch.new_zeros(batch.numel() + 1)[1:] for _ in range(2))
    return {
        "contiguous": batch,
        "channels last": batch.contiguous(memory_format=torch.channels_last),
        "sliced": sliced.copy_(batch),
        "unaligned": planar.view(batch.shape).copy_(batch),
        "unaligned channels last": packed.view(count, height, width, channels).permute(0, 3, 1, 2).copy_(batch),
    }


def check(ours, reference, draw, device, *, fixed=None, dtypes=DTYPES, clips=True):
    """`draw(rng, image)` gives the arguments that may differ between samples, and `fixed(rng, image)` the others."""
    rng = random.Random(0)

    def compare(batch, images, label, *, shared=False, frames=1):
        options = fixed(rng, images[0]) if fixed else {}
        drawn = [draw(rng, image) for image in images[::frames]]
        drawn = drawn[:1] * len(drawn) if shared else drawn
        given = drawn[0] if shared else {name: [each[name] for each in drawn] for name in drawn[0]}
        result = ours(batch, **given, **options)
        if isinstance(result, torch.Tensor):
            assert result.shape[:-3] == batch.shape[:-3], label
        for number, (got, kept, image) in enumerate(zip(each_of(result), each_of(batch), images, strict=True)):
            arguments = drawn[number // frames] | options
            context = (label, image.dtype, tuple(image.shape), arguments)
            assert (got.dtype, got.device) == (image.dtype, device), context
            assert torch.equal(kept.cpu(), image), context
            assert_within_a_level(got, reference(image, **arguments), context)
        return result, given | options

    for dtype in dtypes:
        for channels in (3, 1):
            images = [sample(*size, dtype, channels) for size in SIZES]
            assert isinstance(compare(ragged(images, device), images, "ragged")[0], ImageBatch)
            images = [sample(7, 12, dtype, channels, seed) for seed in range(2)]
            layouts = list(_layouts(torch.stack(images).to(device)).items())
            for name, batch in layouts if channels == 3 else layouts[::2]:
                compare(batch, images, name, shared=rng.random() < 0.5)
    images = [sample(6, 9, seed=seed) for seed in range(6)]
    batch = torch.stack(images).to(device)
    result, arguments = compare(batch[0], images[:1], "single", shared=True)
    compare(batch.unflatten(0, (2, 3)), images, "clips", frames=3, shared=not clips)
    for empty in (batch[:0], batch.unflatten(0, (2, 3))[:0]):
        assert ours(empty, **arguments).shape == (*empty.shape[:-3], *result.shape)
    with pytest.raises(ValueError, match="not differentiable"):
        ours(batch.float().requires_grad_(), **arguments)


def each_of(images):
    return images.reshape(-1, *images.shape[-3:]) if isinstance(images, torch.Tensor) else images
