"""Brings a ragged batch to one size."""

import torch

from torch_rocal._batch import Images
from torch_rocal._plan.running import sizes_of
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms._arguments import Fill, Size
from torch_rocal.transforms._inputs import checked
from torch_rocal.transforms.functional._parameters import start


def pad_to_multiple(inpt: Images, multiple: Size, fill: Fill = None) -> tuple[torch.Tensor, torch.Tensor]:
    """Pads images of different sizes into one tensor, whose height and width are multiples of a given number.

    It pads below and to the right, so the coordinates of boxes and keypoints stay valid.

    Args:
        inpt: The images.
        multiple: The largest height and width are rounded up to a multiple of this: one number, or (height, width).
        fill: The value of the padding: one number, or one for each channel. None is 0.

    Returns:
        The padded tensor, and an (N, 2) tensor on the CPU with each image's own height and width.
    """
    images, steps = start(inpt), arguments.sides(multiple, "multiple")
    sizes = sizes_of(checked(inpt))
    largest = images.size or sizes.numpy().max(0, initial=1).tolist()
    height, width = (-(-side // step) * step for side, step in zip(largest, (steps[0], steps[-1]), strict=True))
    images.pad((0, 0, height, width), (height, width), "constant", arguments.fills(fill))
    padded = images.finish()
    assert isinstance(padded, torch.Tensor)
    return padded, sizes
