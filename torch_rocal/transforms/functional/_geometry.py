"""The functions that cut, flip, resize and pad."""

import numbers

import torch

from torch_rocal._batch import Images
from torch_rocal._plan.pending import Pending
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size
from torch_rocal.transforms._views import FiveCrop, TenCrop
from torch_rocal.transforms.functional._parameters import Choices, Integers, integers, start


def crop(inpt: Images, top: Integers, left: Integers, height: Integers, width: Integers) -> Images:
    """Crops a box from each image. Any part of the box that lies outside the image is zero.

    Args:
        inpt: The images.
        top: The box's top row, which may be negative. Per image.
        left: The box's left column, which may be negative. Per image.
        height: The box's height in pixels. Per image.
        width: The box's width in pixels. Per image.

    Returns:
        A tensor if `height` and `width` are single integers, and otherwise an `ImageBatch`.
    """
    images = start(inpt)
    _crop(images, top, left, height, width)
    return images.finish()


def center_crop(inpt: Images, output_size: Size) -> Images:
    """Crops the middle of each image. An image that is too small is padded with zeros.

    Args:
        inpt: The images.
        output_size: The result's (height, width) in pixels, or one number for a square.
    """
    images = start(inpt)
    steps.center_crop(images, arguments.height_and_width(output_size))
    return images.finish()


def resize(
    inpt: Images,
    size: Size | None,
    interpolation: Interpolation = "bilinear",
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Images:
    """Resizes images to a fixed size, or to a fixed shorter side, as `Resize` does.

    Args:
        inpt: The images.
        size: The (height, width) in pixels. One number is the shorter side, and keeps the aspect ratio. None makes the
            longer side `max_size`.
        interpolation: The filter: any `InterpolationMode`.
        max_size: The limit of the longer side in pixels. It needs a `size` that is None, or one number below it.
        antialias: Whether shrinking smooths the image first, as in `Resize`.
    """
    images = start(inpt)
    _resize(images, size, interpolation, max_size, antialias)
    return images.finish()


def resized_crop(
    inpt: Images,
    top: Integers,
    left: Integers,
    height: Integers,
    width: Integers,
    size: Size,
    interpolation: Interpolation = "bilinear",
    antialias: bool | None = True,
) -> Images:
    """Crops a box from each image and resizes it. Any part of the box that lies outside the image is zero.

    Args:
        inpt: The images.
        top: The box's top row, which may be negative. Per image.
        left: The box's left column, which may be negative. Per image.
        height: The box's height in pixels. Per image.
        width: The box's width in pixels. Per image.
        size: The result's (height, width) in pixels. One number is the shorter side, and keeps the box's aspect ratio.
        interpolation: The filter: any `InterpolationMode`.
        antialias: Whether shrinking smooths the image first, as in `Resize`.
    """
    images = start(inpt)
    _crop(images, top, left, height, width)
    _resize(images, size, interpolation, None, antialias)
    return images.finish()


def pad(inpt: Images, padding: Size, fill: Fill = None, padding_mode: str = "constant") -> Images:
    """Adds a border to each image.

    Args:
        inpt: The images.
        padding: The border's width in pixels: one number for all sides, (left and right, top and bottom), or (left,
            top, right, bottom). A negative number crops.
        fill: The value of a constant border: one number, or one for each channel. None is 0.
        padding_mode: "constant", "edge", "reflect" or "symmetric", as in `Pad`.
    """
    images = start(inpt)
    steps.pad(images, arguments.margins(padding), arguments.fills(fill), arguments.padding_mode(padding_mode))
    return images.finish()


def horizontal_flip(inpt: Images, where: Choices = True) -> Images:
    """Swaps left and right.

    Args:
        inpt: The images.
        where: Whether to flip an image: one bool, or one for each image.
    """
    images = start(inpt)
    images.flip(integers(images, where, "where", torch.bool), horizontal=True)
    return images.finish()


def vertical_flip(inpt: Images, where: Choices = True) -> Images:
    """Swaps top and bottom.

    Args:
        inpt: The images.
        where: Whether to flip an image: one bool, or one for each image.
    """
    images = start(inpt)
    images.flip(integers(images, where, "where", torch.bool), horizontal=False)
    return images.finish()


def five_crop(inpt: Images, size: Size) -> tuple[Images, ...]:
    """Crops the four corners and the centre of each image.

    Args:
        inpt: The images.
        size: A crop's (height, width) in pixels, or one number for a square. It must fit in the image.

    Returns:
        Five batches: top left, top right, bottom left, bottom right and centre.
    """
    return FiveCrop(size)(inpt)


def ten_crop(inpt: Images, size: Size, vertical_flip: bool = False) -> tuple[Images, ...]:
    """Takes the crops of `five_crop` from each image, and from its flipped copy.

    Args:
        inpt: The images.
        size: A crop's (height, width) in pixels, or one number for a square. It must fit in the image.
        vertical_flip: Whether the flip swaps top and bottom, and not left and right.

    Returns:
        Ten batches, of which the last five are those of the flipped images.
    """
    return TenCrop(size, vertical_flip)(inpt)


def _crop(images: Pending, top: Integers, left: Integers, height: Integers, width: Integers) -> None:
    named = {"top": top, "left": left, "height": height, "width": width}
    box = [integers(images, values, name) for name, values in named.items()]
    fixed = isinstance(height, numbers.Integral) and isinstance(width, numbers.Integral)
    steps.crop(images, box, (int(height), int(width)) if fixed else None)  # type: ignore[arg-type]


def _resize(
    images: Pending, size: Size | None, interpolation: Interpolation, max_size: int | None, antialias: bool | None
) -> None:
    mode = arguments.interpolation_mode(interpolation)
    target = arguments.resize_target(size, max_size)
    filter_name = steps.choose_filter(images, mode, arguments.antialiased(antialias, mode))
    images.resize(*steps.resized(images, target, max_size), filter_name)
