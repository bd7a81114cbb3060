"""Against torchvision: on PIL images, byte for byte, for uint8; on tensors for the rest."""

import itertools
import random

import pytest
import torch
from pictures import assert_same, encode, picture, pillow_image, to_tensor
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as V

from torch_rocal import ImageBatch, decode
from torch_rocal.transforms import functional as F

FILTERS = ["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "box", "hamming"]
SIZES = [(37, 53), (90, 41), (64, 64), (5, 130), (1, 1)]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def ragged(sizes, device):
    images = [picture(*size) for size in sizes]
    return decode([encode(image, "BMP") for image in images], device=device), images


def on_pil(function, images, *arguments, **options):
    return [to_tensor(function(image, *arguments, **options)) for image in images]


def test_real_photos_through_the_validation_recipe_and_given_boxes(data, device):
    paths = sorted((data / "photos").rglob("*.jp*g"))[:: 1 if device.type == "cuda" else 5]
    batch, images = decode(paths, device=device), [pillow_image(path) for path in paths]
    expected = [to_tensor(V.center_crop(V.resize(image, 256), 224)) for image in images]
    assert_same(F.center_crop(F.resize(batch, 256), 224), expected, paths)
    boxes = [(h // 7, w // 5, h // 2 + n % 9, w * 3 // 4) for n, (h, w) in enumerate(batch.sizes.tolist())]
    expected = [to_tensor(V.resized_crop(image, *box, [224, 224])) for image, box in zip(images, boxes, strict=True)]
    assert_same(F.resized_crop(batch, *zip(*boxes, strict=True), [224, 224]), expected, paths)


@pytest.mark.parametrize("name", FILTERS)
def test_resized_crops_with_random_boxes(device, name):
    rng = random.Random(name)
    for size in [(1, 1), (rng.randint(2, 90), rng.randint(2, 90)), (33, 64), (70, 9)]:
        sizes = [(rng.randint(1, 260), rng.randint(1, 260)) for _ in range(20)]
        batch, images = ragged(sizes, device)
        corners = [(rng.randrange(height), rng.randrange(width)) for height, width in sizes]
        boxes = [
            (y, x, rng.randint(1, h - y), rng.randint(1, w - x)) for (y, x), (h, w) in zip(corners, sizes, strict=True)
        ]
        mode = InterpolationMode(name)
        expected = [
            to_tensor(V.resized_crop(image, *box, size, mode)) for image, box in zip(images, boxes, strict=True)
        ]
        assert_same(F.resized_crop(batch, *zip(*boxes, strict=True), size, name), expected, boxes)


@pytest.mark.parametrize("size", [(8, 8), (40, 3), (3, 40), (700, 12), (2500, 30)])
def test_very_tall_and_very_wide_images_keep_pillows_order_of_passes(device, size):
    sizes = [(3000, 5), (2001, 20), (1900, 19), (5, 3000), (801, 8), (799, 8), (60, 18), (61, 18)]
    batch, images = ragged(sizes, device)
    assert_same(F.resize(batch, size, "bicubic"), on_pil(V.resize, images, size, InterpolationMode.BICUBIC), sizes)


@pytest.mark.parametrize(("size", "max_size"), [(24, None), ([41], None), (24, 40), (None, 50)])
def test_resize_that_keeps_the_aspect_ratio_stays_ragged(device, size, max_size):
    batch, images = ragged(SIZES, device)
    result = F.resize(batch, size, max_size=max_size)
    assert isinstance(result, ImageBatch)
    assert_same(result, on_pil(V.resize, images, size, max_size=max_size))


@pytest.mark.parametrize("size", [1, 40, (37, 52), (38, 56), (93, 4)])
def test_center_crop_rounds_and_pads_as_torchvision_does(device, size):
    batch, images = ragged(SIZES, device)
    assert_same(F.center_crop(batch, size), on_pil(V.center_crop, images, size))


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (-3, -4, 50, 60), (30, 35, 20, 40), (500, 500, 3, 3)])
def test_crops_beyond_the_image_are_black(device, box):
    batch, images = ragged(SIZES, device)
    assert_same(F.crop(batch, *box), on_pil(V.crop, images, *box))
    assert_same(F.resized_crop(batch, *box, [9, 11]), on_pil(V.resized_crop, images, *box, [9, 11]))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, [2, 70], [1, 0, 100, 4], [-2, 3, 45, -1]])
def test_padding(device, mode, padding):
    batch, images = ragged(SIZES[:4], device)
    assert_same(F.pad(batch, padding, (9, 80, 255), mode), on_pil(V.pad, images, padding, (9, 80, 255), mode))


def test_flips_take_a_choice_for_each_image(device):
    batch, images = ragged(SIZES, device)
    where = [True, False, True, False, True]
    expected = [
        to_tensor(V.horizontal_flip(image) if flip else image) for image, flip in zip(images, where, strict=True)
    ]
    assert_same(F.horizontal_flip(batch, where), expected)
    assert_same(F.vertical_flip(batch), on_pil(V.vertical_flip, images))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("leading", [(), (3,), (2, 2), (0,)])
def test_dense_images_batches_and_clips(device, leading, channels):
    images = torch.randint(256, (*leading, channels, 45, 70), dtype=torch.uint8)
    planes = [Image.fromarray(plane.numpy()) for plane in images.flatten(0, -3)]
    result = F.resize(images.to(device), 20)
    assert result.shape == (*leading, channels, 20, 31)
    assert_same(result.flatten(0, -3)[:, None], on_pil(V.resize, planes, 20))


def test_any_strides_will_do_and_channels_last_is_kept(device):
    images = torch.randint(256, (2, 40, 50, 4), dtype=torch.uint8, device=device).permute(0, 3, 1, 2)
    for view in (images[:, :3], images[:, 1:], images[:, :3, ::2, 5:].mT, images[:1, :1].expand(2, 3, 40, 50)):
        assert_same(F.resize(view, [17, 23]), F.resize(view.contiguous(), [17, 23]).cpu())
    assert F.resize(images, [17, 23]).is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("name", "antialias"), list(itertools.product(FILTERS[:4], [True, False])))
@pytest.mark.parametrize("size", [(20, 31), (70, 101), (45, 13)])
def test_floats_follow_the_tensor_kernels(device, name, antialias, size):
    images = torch.rand(2, 3, 45, 70)
    expected = V.resize(images, size, InterpolationMode(name), antialias=antialias)
    result = F.resize(images.to(device), size, name, antialias=antialias)
    torch.testing.assert_close(result.cpu(), expected, atol=3e-5, rtol=0)


@pytest.mark.parametrize("name", ["bilinear", "bicubic"])
def test_uint8_without_antialiasing_is_within_a_level_of_the_tensor_kernel(device, name):
    images = to_tensor(picture(60, 90))[None]
    expected = V.resize(images, [25, 110], InterpolationMode(name), antialias=False)
    result = F.resize(images.to(device), [25, 110], name, antialias=False).cpu()
    assert (result.int() - expected.int()).abs().max() <= 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_casts_and_normalising(device, dtype):
    batch, images = ragged(SIZES, device)
    scaled = [V.to_dtype(to_tensor(image), dtype, scale=True) for image in images]
    result = F.to_dtype(batch, dtype, scale=True)
    assert_same(result, scaled)
    for ours, image in zip(F.normalize(result, MEAN, STD), scaled, strict=True):
        torch.testing.assert_close(ours.cpu(), V.normalize(image, MEAN, STD))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_scaling_to_float_and_back_gives_the_same_levels(device, dtype):
    levels = torch.arange(256, dtype=torch.uint8).view(1, 16, 16)
    assert_same([F.to_dtype(F.to_dtype(levels.to(device), dtype, True), torch.uint8, True)], [levels])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.resize(x, [20000, 20000]), ValueError, "image 0 of the batch would have 20000 x 20000 pixels"),
        (lambda x: F.pad(x, 2**40), ValueError, "over the limit"),
        (lambda x: F.pad(x, -4), ValueError, "would be empty"),
        (lambda x: F.pad(x, 1, 256), ValueError, "between 0 and 255"),
        (lambda x: F.pad(x, 1, (1, 2)), ValueError, "fill has 2 values"),
        (lambda x: F.crop(x, 2**40, 0, 1, 1), ValueError, "too far"),
        (lambda x: F.crop(x, [0, 0, 0], 0, 1, 1), ValueError, "one for each of the 2 images"),
        (lambda x: F.crop(x, 0.5, 0, 1, 1), ValueError, "top must be one integer"),
        (lambda x: F.normalize(x, MEAN, STD), TypeError, "put ToDtype before it"),
        (lambda x: F.normalize(x.float(), MEAN[:2], STD), ValueError, "mean has 2 values"),
        (lambda x: F.resize(x.long(), 4), TypeError, "not torch.int64"),
        (lambda x: F.resize(x[0, 0], 4), ValueError, r"must be \(C, H, W\)"),
        (lambda x: F.resize(x.float().requires_grad_(), 4), ValueError, "not differentiable"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.zeros(2, 3, 8, 8, dtype=torch.uint8))
