"""Images of 16 bits keep their levels through transforms, and those of two or four channels move as one."""

import pngs
import pytest
import torch
from torchvision.transforms import v2

from torch_rocal import transforms as T
from torch_rocal._batch import from_list

BICUBIC, BILINEAR = T.InterpolationMode.BICUBIC, T.InterpolationMode.BILINEAR


def images_of(kind=pngs.RGB, depth=16):
    return torch.stack([torch.from_numpy(pngs.samples(37, 50, kind, depth, n)).permute(2, 0, 1) for n in range(3)])


def seeded(transform, images):
    torch.manual_seed(1)
    return transform(images).cpu()


@pytest.mark.parametrize("kind", [pngs.GRAY, pngs.GRAY_ALPHA, pngs.RGB, pngs.RGBA])
def test_cutting_is_exact(device, kind):
    def steps(library):
        nearest = library.Resize((20, 70), library.InterpolationMode.NEAREST_EXACT)
        flip = library.RandomHorizontalFlip(1)
        return library.Compose([library.CenterCrop(30), flip, library.Pad(3, 60001), nearest])

    images = images_of(kind)
    found = steps(T)(images.to(device)).cpu()
    assert found.dtype == torch.uint16 and found.int().equal(steps(v2)(images.int()))


@pytest.mark.parametrize("interpolation", [BILINEAR, BICUBIC])
@pytest.mark.parametrize("kind", [pngs.GRAY, pngs.RGBA])
def test_resizing_rounds_and_clamps(device, kind, interpolation):
    images = images_of(kind)
    exact = v2.Resize((25, 80), v2.InterpolationMode(interpolation.value))(images.double()).clamp(0, 65535)
    found = T.Resize((25, 80), interpolation)(from_list(list(images.to(device)))).cpu()
    assert found.dtype == torch.uint16 and (found.double() - exact).abs().max() < 0.55


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
@pytest.mark.parametrize("kind", [pngs.RGB, pngs.RGBA])
def test_scaling_is_torchvisions_both_ways(device, kind, dtype):
    images = images_of(kind)
    images[0, 0, 0, :2] = torch.tensor([0, 65535])
    scaled = T.ToDtype(dtype, scale=True)(images.to(device))
    assert scaled.cpu().equal(v2.ToDtype(dtype, scale=True)(images))
    back = T.ToDtype(torch.uint16, scale=True)(scaled).cpu()
    assert back.dtype == torch.uint16
    if dtype == torch.uint8:
        expected = images.int() & 0xFF00
    else:  # In float32, torchvision's white wraps around to black.
        expected = v2.ToDtype(torch.uint16, scale=True)(scaled.cpu()).int().where(scaled.cpu() < 1, 65535)
    assert back.int().equal(expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_white_does_not_overflow_half_precision(device, dtype):
    images = images_of()
    images[0] = 65535
    assert T.ToDtype(dtype, scale=True)(images.to(device)).cpu().equal((images.float() * (1 / 65535)).to(dtype))


def test_to_tensor_and_normalize(device):
    images, mean = images_of(pngs.RGBA), [0.1, 0.2, 0.3, 0.4]
    found = T.Compose([T.ToTensor(), T.Normalize(mean, [0.5] * 4)])(images.to(device)).cpu()
    assert found.equal(v2.Normalize(mean, [0.5] * 4)(images.float() / 65535))


MOVES = [
    T.RandomRotation(40, BILINEAR),
    T.RandomAffine(20, (0.1, 0.1)),
    T.RandomPerspective(p=1),
    T.ElasticTransform(20.0),
    T.GaussianBlur(5),
    T.RandomErasing(1),
]
COLOURS = [
    T.ColorJitter(brightness=0.5),
    T.ColorJitter(contrast=0.5),
    T.ColorJitter(saturation=0.5),
    T.ColorJitter(hue=0.3),
    T.Grayscale(),
    T.RandomInvert(1),
    T.RandomAutocontrast(1),
    T.RandomAdjustSharpness(2, 1),
    T.RandomEqualize(1),
    T.RandomPosterize(3, 1),
    T.GaussianNoise(),
    T.RandomChannelPermutation(),
]


@pytest.mark.parametrize("transform", MOVES + COLOURS, ids=lambda transform: type(transform).__name__)
def test_other_steps_are_within_a_level_of_floating_point(device, transform):
    images = images_of().to(device)
    if isinstance(transform, T.RandomEqualize | T.RandomPosterize):  # Away from the edges of their bins.
        images = (images.int() & 0xFF00 | 0x80).to(torch.uint16)
    found, expected = seeded(transform, images), seeded(transform, images.float() / 65535).double() * 65535
    assert found.dtype == torch.uint16 and (found.double() - expected).abs().max() < 1.1


@pytest.mark.parametrize("transform", MOVES, ids=lambda transform: type(transform).__name__)
@pytest.mark.parametrize(("kind", "depth"), [(pngs.RGBA, 8), (pngs.GRAY_ALPHA, 16)])
def test_all_channels_move_alike(device, transform, kind, depth):
    images = images_of(kind, depth).to(device)
    expected = torch.cat([seeded(transform, channel).int() for channel in images.split(1, 1)], 1)
    assert seeded(transform, images).int().equal(expected)


def test_a_fill_may_have_a_value_for_each_channel(device):
    rotated = T.RandomRotation((45, 45), fill=(1, 2, 60000, 4))(images_of(pngs.RGBA).to(device))
    assert rotated[:, :, 0, 0].tolist() == [[1, 2, 60000, 4]] * 3
    with pytest.raises(ValueError, match="fill must lie between 0 and 65535 for uint16"):
        T.Pad(1, 70000)(images_of())


def test_a_users_step_may_take_only_some_images(device):
    images = images_of().to(device)
    found = T.RandomApply([T.Lambda(lambda some: some.clone())])(torch.cat([images] * 4))
    assert found.int().equal(images.int().repeat(4, 1, 1, 1))
