"""Makes images with boxes, masks and keypoints, and compares those."""

import torch
from torch.utils import _pytree as pytree
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as TF

from torch_rocal._batch import from_list

SIZES = [(37, 52), (48, 31), (40, 40), (33, 61), (45, 50)]
COUNTS = [3, 1, 0, 5, 2]


def annotate(size, count, seed=0, format="XYXY", dtype=torch.float32, mask_dtype=torch.uint8, **options):
    """Boxes on whole pixels, with masks that fill them, and two keypoints within each."""
    generator = torch.Generator().manual_seed(seed)
    sides = torch.tensor(size[::-1])
    lengths = ((0.2 + 0.4 * torch.rand(count, 2, generator=generator)) * sides).long()
    starts = (torch.rand(count, 2, generator=generator) * (sides - lengths + 1)).long()
    corners = torch.cat([starts, starts + lengths], dim=1)
    masks = torch.zeros(count, *size, dtype=mask_dtype)
    for mask, (left, top, right, bottom) in zip(masks, corners.tolist(), strict=True):
        mask[top:bottom, left:right] = 1
    boxes = tv_tensors.BoundingBoxes(corners.to(dtype), format="XYXY", canvas_size=size, **options)
    points = starts[:, None] + torch.rand(count, 2, 2, generator=generator) * lengths[:, None]
    return {
        "boxes": TF.convert_bounding_box_format(boxes, new_format=format),
        "masks": tv_tensors.Mask(masks),
        "points": tv_tensors.KeyPoints(points.to(dtype), canvas_size=size),
        "labels": torch.arange(count) + 1,
        "image_id": seed,
    }


def annotated_batch(device="cpu", repeats=1, **options):
    """Ragged images, and a dict for each."""
    sizes, counts = SIZES * repeats, COUNTS * repeats
    images = from_list([torch.randint(256, (3, *size), dtype=torch.uint8).to(device) for size in sizes])
    return images, [annotate(*each, seed, **options) for seed, each in enumerate(zip(sizes, counts, strict=True))]


def plain(tensor):
    return tensor.as_subclass(torch.Tensor).cpu()


def assert_targets(actual, expected, atol=0.0):
    """Types, attributes, dtypes and values, in any nesting. `atol` is for coordinates."""
    (leaves, structure), (wanted, wanted_structure) = pytree.tree_flatten(actual), pytree.tree_flatten(expected)
    assert structure == wanted_structure
    for leaf, other in zip(leaves, wanted, strict=True):
        assert type(leaf) is type(other)
        if not isinstance(other, torch.Tensor):
            assert leaf == other
            continue
        assert vars(leaf) == vars(other)
        has_coordinates = hasattr(other, "canvas_size") or (type(other) is torch.Tensor and other.is_floating_point())
        torch.testing.assert_close(plain(leaf), plain(other), rtol=0, atol=atol * has_coordinates, equal_nan=True)


def spy(monkeypatch, owner, name):
    """Returns a list that gets the arguments of each call."""
    calls, original = [], getattr(owner, name)

    def watched(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, watched)
    return calls
