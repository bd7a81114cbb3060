"""A user's step on images with targets: one that may move pixels is refused, since the targets would stay behind."""

import contextlib

import numpy as np
import pytest
import torch
from annotations import annotate, assert_targets
from torch.nn import functional as nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

from benchmarks.operations.catalogue import OPERATIONS, Case
from torch_rocal import transforms as T
from torch_rocal._batch import from_list
from torch_rocal.transforms import functional as F

SIZE = (24, 24)


def through_numpy(images):
    result = torch.empty_like(images)
    for number, image in enumerate(images):
        result[number] = torch.from_numpy(np.flip(image.cpu().numpy(), 2).copy())
    return result


def shifted(images):
    result = torch.zeros_like(images)
    result[..., 2:] = images[..., :-2]
    return result


def on_a_canvas(images):
    canvas = torch.zeros((*images.shape[:-1], SIZE[1] + 2), device=images.device)
    canvas[..., 2:] = images
    return canvas[..., :-2]


def in_a_loop(function, make=torch.empty_like):
    def step(images):
        result = make(images)
        for number in range(len(images)):
            result[number] = function(images, number)
        return result

    return step


def cut_out(images):
    result = images.clone()
    result[..., 3:9, 3:9] = 0
    return result


MOVING = {
    "flip": lambda images: images.flip(-1),
    "flip of the batch": lambda images: images.flip(0),
    "flip of channels and rows": lambda images: images.flip(1, 2),
    "mixing": lambda images: (images + torch.cat([images[1:], images[:1]])) / 2,
    "other order": lambda images: torch.stack(list(images)[::-1]),
    "other order of grey planes": lambda images: torch.stack(list(images[:, 0])[::-1])[:, None],
    "one image for all": lambda images: images[0].expand_as(images),
    "one image on all": lambda images: images + images[0],
    "mixing in a loop": in_a_loop(lambda images, n: (images[n] + images[n - 1]) / 2),
    "other order in a loop": in_a_loop(lambda images, n: F.invert(images[n - 1])),
    "other order on new memory": in_a_loop(lambda images, n: images[n - 1], lambda each: each.new_zeros(each.shape)),
    "roll": lambda images: images.roll(3, -1),
    "quarter turn": lambda images: images.rot90(1, (2, 3)),
    "transpose": lambda images: images.mT,
    "indices": lambda images: images[..., torch.arange(23, -1, -1)],
    "zoom": lambda images: nn.interpolate(images[..., 6:18, 6:18], SIZE),
    "shift": shifted,
    "shift on a canvas": on_a_canvas,
    "shift by padding": lambda images: nn.pad(images, (2, -2)),
    "numpy": through_numpy,
    "list": lambda images: torch.tensor([[plane[::-1] for plane in image] for image in images.tolist()]),
    "torchvision's rotation": lambda images: reference.rotate(images, 30),
    "our flip": F.horizontal_flip,
    "our rotation": lambda images: F.rotate(images, 30),
    "our crop": lambda images: F.resized_crop(images, 2, 2, 12, 12, SIZE),
    "one of ours": lambda images: T.RandomVerticalFlip(1)(images),
    "after arithmetic": lambda images: (images * 2).sum(1, keepdim=True).double().flip(-1),
    "after one of ours": lambda images: F.invert(images).flip(-1),
}
STILL = {
    "nothing": torch.nn.Identity(),
    "arithmetic": lambda images: (images * 255).byte().float().div_(255) ** 2 // 0.25,
    "own mean": lambda images: images - images.mean((2, 3))[:, :, None, None],
    "flattened": lambda images: images / images.flatten(1).amax(1).reshape(-1, 1, 1, 1),
    "choice": lambda images: images if images.max().item() > 2 else torch.where(images > 0.5, 1 - images, images),
    "noise": lambda images: images + 0 * torch.randn_like(images),
    "grey": lambda images: (images[:, 0] + images[:, 1])[:, None].expand_as(images).contiguous(),
    "channels flipped": lambda images: images.flip(1),
    "channels picked": lambda images: images[:, [2, 1, 0]],
    "each image": lambda images: torch.stack([image - image.min() for image in images]),
    "loop": in_a_loop(lambda images, n: F.invert(images[n]) * images[n][0]),
    "joined": lambda images: torch.cat([image[None] * 2 for image in images]),
    "table": lambda images: torch.linspace(1, 0, 256, device=images.device)[(images * 255).long()],
    "torchvision's brightness": lambda images: reference.adjust_brightness(images, 0.5),
    "channel repeated": lambda images: images[:, :1].repeat(1, 3, 1, 1) + images.new_ones(3, 1, 1),
    "our colours": lambda images: F.adjust_hue(F.autocontrast(images), 0.1),
    "our blur": lambda images: F.gaussian_blur(images, 3),
}
MODES = pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])


def batch(device):
    return torch.rand(2, 3, *SIZE, device=device), [annotate(SIZE, 2), annotate(SIZE, 1)]


@MODES
@pytest.mark.parametrize("name", MOVING)
def test_a_step_that_moves_pixels_is_refused_only_beside_targets(name, mode, device):
    with mode():
        images, targets = batch(device)
        assert T.Compose([MOVING[name]])(images).equal(MOVING[name](images))
        with pytest.raises(TypeError, match=r"may move pixels, since .*ImageOnly"):
            T.Compose([MOVING[name]])(images, targets)


@MODES
@pytest.mark.parametrize("name", STILL)
def test_a_step_on_values_passes(name, mode, device):
    with mode():
        images, targets = batch(device)
        result, same = T.Compose([STILL[name]])(images, targets)
        assert result.equal(STILL[name](images))
        assert_targets(same, targets)


def test_in_a_random_container_and_on_images_of_several_sizes(device):
    sizes = [(20, 30), (31, 17)]
    images = from_list([torch.rand(3, *size, device=device) for size in sizes])
    targets = [annotate(size, 1) for size in sizes]
    result, same = T.RandomApply([F.invert], p=1)(images, targets)
    assert result.to_padded().equal(F.invert(images).to_padded())
    assert_targets(same, targets)
    with pytest.raises(TypeError, match="since it calls a geometric transform"):
        T.RandomApply([F.horizontal_flip], p=1)(images, targets)


def test_the_order_of_an_image_batch_and_of_frames_is_kept(device):
    images, targets = batch(device)
    ragged = from_list(list(images))
    assert T.Compose([lambda each: torch.stack(list(each))])(ragged, targets)[0].equal(images)
    with pytest.raises(TypeError, match="the pixels of another"):
        T.Compose([lambda each: torch.stack(list(each)[::-1])])(ragged, targets)
    clips = torch.stack([images, 1 - images], 1)
    with pytest.raises(TypeError, match="since it calls unbind"):
        T.Compose([lambda each: torch.stack(each.unbind(1)[::-1], 1)])(clips, targets)


@pytest.mark.parametrize("step", [cut_out, lambda images, mask=None: nn.avg_pool2d(images, 3, 1, 1)])
def test_image_only_takes_the_users_word(step, device):
    images, targets = batch(device)
    with pytest.raises(TypeError, match="ImageOnly"):
        T.Compose([step])(images, targets)
    result, flipped = T.Compose([T.ImageOnly(step), T.RandomHorizontalFlip(1)])(images, targets)
    assert result.equal(step(images).flip(-1))
    assert_targets(flipped, T.RandomHorizontalFlip(1)(images, targets)[1])


def test_image_only_keeps_the_other_rules():
    with pytest.raises(ValueError, match="cannot follow"):
        T.ImageOnly(lambda images: images[..., 1:])(*batch("cpu"))
    with pytest.raises(TypeError, match="one draw for the whole batch"):
        T.ImageOnly(v2.ColorJitter(0.5))
    with pytest.raises(TypeError, match="one draw for the whole batch"):
        T.ImageOnly(torch.nn.Sequential(v2.ColorJitter(0.5)))
    with pytest.raises(TypeError, match="for a step of your own"):
        T.ImageOnly(T.RandAugment())
    with pytest.raises(TypeError, match="must be callable"):
        T.ImageOnly([cut_out])


@pytest.mark.parametrize("name", [name for name, each in OPERATIONS.items() if each.inputs == "images"])
def test_one_of_ours_within_a_users_step_is_refused_if_it_would_move_the_targets(name):
    images, targets = (batch("cpu")[0].repeat(4, 1, 1, 1) * 255).byte(), batch("cpu")[1] * 4
    images = images if "uint8" in OPERATIONS[name].dtypes else images / 255
    transform = OPERATIONS[name].ours(T, Case(SIZE[0], images.dtype))
    try:
        moved = transform(images, targets)[1]
        moves = any(not own["masks"].equal(old["masks"]) for own, old in zip(moved, targets, strict=True))
    except TypeError:
        moves = True
    with (
        pytest.raises((TypeError, ValueError), match=r"cannot follow|must return")
        if moves
        else contextlib.nullcontext()
    ):
        T.Compose([lambda images: transform(images)])(images, targets)


@pytest.mark.parametrize("step", [v1.Lambda(torch.neg), v2.Lambda(torch.neg, tv_tensors.Image)])
def test_a_translated_lambda_for_images_leaves_the_targets(step):
    images, targets = batch("cpu")
    result, same = T.from_torchvision(v2.Compose([v2.ToImage(), step]))(images, targets)
    assert result.equal(-images)
    assert_targets(same, targets)


def test_a_translated_lambda_of_version_1_is_watched():
    with pytest.raises(TypeError, match="since it calls flip"):
        T.from_torchvision(v2.Compose([v2.ToImage(), v1.Lambda(reference.hflip)]))(*batch("cpu"))
