"""`read_mask` keeps a file's values, and its mask follows transforms as a tensor of those values does."""

import itertools
import os

import numpy as np
import pytest
import torch
from pictures import assert_same, encode, jpeg, picture, pillow_pixels
from PIL import Image
from pngs import GRAY, PALETTE, png_of, samples, stream_of, with_stream
from torchvision import tv_tensors

import torch_rocal
from torch_rocal import DataLoader, read_image, read_mask
from torch_rocal import transforms as T
from torch_rocal._ops.libraries import EMULATE

pytestmark = pytest.mark.filterwarnings("ignore:.*(listed in loader.errors|runs the stock way)")

SIZES = [(40, 56), (33, 47), (64, 30), (50, 50), (41, 70), (30, 30)]


def labels(number, depth=8):
    return samples(*SIZES[number], GRAY, depth, number)[..., 0]


class Pairs(torch.utils.data.Dataset):
    def __init__(self, make, masks=None):
        self.make, self.masks = make, masks or [png_of(labels(number), PALETTE) for number in range(6)]

    def __len__(self):
        return len(self.masks)

    def __getitem__(self, number):
        return self.make(read_image(jpeg(*SIZES[number], number)), read_mask(self.masks[number]), number)


def as_tensor(make, depth=8):
    return lambda image, _, number: make(image, tv_tensors.Mask(torch.from_numpy(labels(number, depth))), number)


def only_batch(dataset, device, **options):
    [batch] = DataLoader(dataset, len(dataset), device=device, seed=3, **options)
    return batch


def test_the_stored_values_are_kept(device):
    for kind, depth in [*itertools.product([GRAY, PALETTE], [1, 2, 4, 8]), (GRAY, 16)]:
        mask = read_mask(png_of(labels(0, depth), kind, depth)).decode(device)
        assert type(mask) is tv_tensors.Mask and mask.device == device
        assert_same([mask], [torch.from_numpy(labels(0, depth))], [(kind, depth)])


def test_other_formats_and_grey_saved_as_colour_give_the_same_values(device):
    gray, deep = Image.fromarray(labels(0)), Image.fromarray(labels(0, 16))
    files = [encode(gray, form) for form in ("TIFF", "BMP", "PPM")] + [encode(gray, "WEBP", lossless=True)]
    files += [encode(gray.convert(mode), "PNG") for mode in ("RGB", "RGBA", "LA")]
    for file in files:
        assert_same([read_mask(file).decode(device)], [torch.from_numpy(labels(0))])
    assert_same([read_mask(encode(deep, "TIFF")).decode(device)], [torch.from_numpy(labels(0, 16))])
    assert_same([read_mask(file := jpeg(9, 8, mode="L")).decode(device)], pillow_pixels(file, "GRAY"))


def test_a_mask_in_colour_is_refused(device, tmp_path):
    picture(20, 20).save(tmp_path / "painted.png")
    with pytest.raises(torch_rocal.DecodeError, match=r"painted\.png: .*colours"):
        read_mask(tmp_path / "painted.png").decode(device)


FILL = {tv_tensors.Mask: 255, "others": 0}
TO_LONG = T.ToDtype({tv_tensors.Mask: torch.int64, "others": None})
TRANSFORMS = {
    "usual": T.Compose([T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ColorJitter(0.5), TO_LONG]),
    "padded": T.Compose([T.ScaleJitter((40, 40)), T.RandomCrop(48, pad_if_needed=True, fill=FILL)]),
    "warped": T.RandomRotation(40, fill=FILL),
    "filled after a cast": T.Compose([TO_LONG, T.Pad(3, fill={tv_tensors.Mask: -100, "others": 0})]),
    "after a step in Python": T.Compose([T.Resize((20, 20)), T.Lambda(torch.flipud, torch.Tensor), T.CenterCrop(9)]),
}


@pytest.mark.parametrize("depth", [8, 16])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_it_follows_as_a_tensor_does(device, name, depth):
    def make(image, mask, _):
        return TRANSFORMS[name](image, mask)

    if depth == 16 and "Python" in name:
        make = lambda image, mask, _: TRANSFORMS[name](*TO_LONG(image, mask))  # noqa: E731
    files = [png_of(labels(number, depth), GRAY, depth) for number in range(6)]
    found, wanted = (only_batch(Pairs(each, files), device) for each in (make, as_tensor(make, depth)))
    assert type(found[1]) is type(wanted[1])
    for own, other in zip(found, wanted, strict=True):
        assert_same(own, [each.cpu() for each in other])


CROP, STEP = T.RandomResizedCrop(16), T.Compose([lambda images: images])
WAYS = {
    "untransformed": lambda image, mask, _: (image, mask),
    "beside a transformed image": lambda image, mask, _: (CROP(image), mask),
    "in a dict": lambda image, mask, number: CROP({"image": image, "mask": mask, "number": number}),
    "in a second call": lambda image, mask, _: CROP(STEP(image), mask),
    "in two calls": lambda image, mask, _: T.RandomVerticalFlip()(*CROP(image, mask)),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("way", WAYS)
def test_ways_to_return_it(way, workers):
    found, wanted = (only_batch(Pairs(each), "cpu", num_workers=workers) for each in (WAYS[way], as_tensor(WAYS[way])))
    key = "mask" if isinstance(found, dict) else 1
    assert_same(found[key], wanted[key])


def test_a_transform_needs_its_image_too():
    with pytest.raises(TypeError, match="a mask needs its image"):
        TO_LONG(read_mask(png_of(labels(1), PALETTE)))


def test_the_stock_loader_gets_tensors():
    [(_, masks)] = torch.utils.data.DataLoader(Pairs(WAYS["untransformed"]), 6, collate_fn=torch_rocal.collate)
    assert_same(masks, [torch.from_numpy(labels(number)) for number in range(6)])


def test_masks_are_decoded_by_the_kernels_in_parts_within_the_limit(device):
    dataset = Pairs(lambda image, mask, _: T.Resize((300, 300))(image, mask))
    loaders = [DataLoader(dataset, 6, device=device, memory_limit=limit) for limit in (1 << 30, 1 << 20)]
    [whole], [in_parts] = loaders
    assert torch.equal(whole[1], in_parts[1])
    assert loaders[1].stats()["decoded_on_host"] == (0 if device.type != "cpu" or os.environ[EMULATE] else 6)


def test_one_mask_of_16_bits_widens_its_batch(device):
    files = [png_of(labels(0), PALETTE), png_of(labels(1, 16), GRAY, 16), encode(Image.fromarray(labels(2)), "BMP")]
    wanted = [torch.from_numpy(labels(number, depth).astype(np.uint16)) for number, depth in enumerate([8, 16, 8])]
    assert_same(only_batch(Pairs(WAYS["untransformed"], files), device)[1], wanted)


@pytest.mark.parametrize("way", ["in two calls", "in a second call"])
def test_a_bad_mask_makes_a_bad_sample(device, tmp_path, way):
    paths = [tmp_path / f"{number}.png" for number in range(6)]
    for number, path in enumerate(paths[:5]):
        file = png_of(labels(number), PALETTE)
        broken = with_stream(file, b"\x78\x01\x07" + stream_of(file)[3:]) if way == "in two calls" else file[:-30]
        path.write_bytes({1: file[:99], 3: broken}.get(number, file))
    loader = DataLoader(Pairs(WAYS[way], paths), 6, device=device, seed=3, on_error="skip")
    [(images, masks)] = loader
    assert sorted(error.sample for error in loader.errors) == [str(paths[number]) for number in (1, 3, 5)]
    assert len(images) == 3
    assert_same(masks, only_batch(Pairs(WAYS[way]), device)[1][[0, 2, 4]].cpu())


def test_faults_of_size_and_fill_name_the_sample():
    with pytest.raises(ValueError, match=r"sample 0 has a \(height, width\) of \(40, 56\), but a Mask of \(33, 47\)"):
        only_batch(Pairs(WAYS["in two calls"], [png_of(labels(1), PALETTE)]), "cpu")
    with pytest.raises(ValueError, match=r"sample \d has a mask of 8 bits, which cannot be filled with 300"):
        only_batch(Pairs(lambda *sample: T.Pad(1, {tv_tensors.Mask: 300, "others": 0})(*sample)), "cpu")


def test_misuse_says_what_to_do():
    with pytest.raises(AttributeError, match=r"EncodedMask has no 'shape'.*decode"):
        _ = read_mask("mask.png").shape
    with pytest.raises(TypeError, match="decode"):
        T.CenterCrop(4)(torch.zeros(3, 9, 9), read_mask("mask.png"))
