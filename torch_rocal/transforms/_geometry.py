"""Transforms that move pixels."""

from collections.abc import Sequence

import torch

from torch_rocal._plan.pending import Pending, Sides
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import maximum
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size
from torch_rocal.transforms._base import Sometimes, Transform


class Resizing(Transform):
    _tensor_rules = False  # Set where torchvision would have had a tensor, not a PIL image.
    _in_float = False  # Version 1 resizes uint8 tensors in floating point, and rounds once.

    def __init__(self, interpolation: Interpolation, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation = arguments.interpolation_mode(interpolation)
        self.antialias = arguments.antialiased(antialias, self.interpolation)

    def _resize_each(self, images: Pending, sides: Sides, size: tuple[int, int] | None) -> None:
        mode = arguments.interpolation_mode(self.interpolation)
        in_float = self._in_float and images.dtype == torch.uint8
        if in_float:
            images.cast(torch.float32)
        filter_name = steps.choose_filter(images, mode, self.antialias, self._tensor_rules)
        images.resize(
            sides, size, filter_name, nearest_exact=mode.value == "nearest-exact", as_torch=self._tensor_rules
        )
        if in_float:
            images.round_to_levels()


class Resize(Resizing):
    """Resizes each image to a fixed size, or to a fixed shorter side.

    A uint8 image is resized as torchvision resizes a PIL image, and not as it resizes a tensor.

    Args:
        size: The (height, width) in pixels. One number is the shorter side, and keeps the aspect ratio. None makes the
            longer side `max_size`.
        interpolation: The filter: any `InterpolationMode`.
        max_size: The limit of the longer side in pixels, at the cost of a shorter side under `size`. It needs a `size`
            that is None, or one number below it.
        antialias: Whether shrinking smooths the image first. The box, Hamming and Lanczos filters always do, and refuse
            False. None means True for uint8 images and False for others.
    """

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = arguments.resize_target(size, max_size)
        self.max_size = max_size

    def _apply_to(self, images: Pending, random: Random) -> None:
        self._resize_each(
            images, *steps.resized(images, arguments.resize_target(self.size, self.max_size), self.max_size)
        )


class RandomResizedCrop(Resizing):
    """Crops a box of random area and aspect ratio from each image, and resizes it.

    If ten draws give no box that fits, it takes the largest central box whose aspect ratio is within `ratio`.

    Args:
        size: The result's (height, width) in pixels, or one number for a square.
        scale: The (min, max) of the box's area, as a fraction of the image's.
        ratio: The (min, max) of the box's width divided by its height. The draw is uniform in the logarithm.
        interpolation: The filter: any `InterpolationMode`.
        antialias: Whether shrinking smooths the image first, as in `Resize`.
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.size = arguments.height_and_width(size)
        self.scale = arguments.positive_range(scale, "scale", may_start_at_zero=True)
        self.ratio = arguments.positive_range(ratio, "ratio")

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.crop(random.crop_box(images.sides, self.scale, self.ratio), None)
        self._resize_each(images, *steps.resized(images, arguments.height_and_width(self.size), None))


class CenterCrop(Transform):
    """Crops the middle of each image. An image that is too small is padded with zeros.

    After such a padding, boxes and keypoints follow the pixels, where torchvision's are up to a pixel away.

    Args:
        size: The result's (height, width) in pixels, or one number for a square.
    """

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = arguments.height_and_width(size)

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.center_crop(images, arguments.height_and_width(self.size))


class RandomCrop(Transform):
    """Crops each image at a random place, after padding it if asked to.

    Args:
        size: The result's (height, width) in pixels, or one number for a square.
        padding: The pixels to add before the crop, in any form that `Pad` takes.
        pad_if_needed: Whether to pad an image that is still smaller than `size`. The missing amount is added to both
            sides. Without this, such an image raises a `ValueError`.
        fill: The value of a constant padding: one number, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric", as in `Pad`.
    """

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = arguments.height_and_width(size)
        self.padding = None if padding is None else arguments.margins(padding)
        self.pad_if_needed = pad_if_needed
        self.fill = arguments.fills(fill)
        self.padding_mode = arguments.padding_mode(padding_mode)

    def _apply_to(self, images: Pending, random: Random) -> None:
        size = arguments.height_and_width(self.size)
        if self.padding is not None or self.pad_if_needed:
            left, top, right, bottom = self.padding or (0, 0, 0, 0)
            height, width = images.sides[0] + (top + bottom), images.sides[1] + (left + right)
            # Torchvision adds all that is missing to both sides.
            down, across = (maximum(size[0] - height, 0), maximum(size[1] - width, 0)) if self.pad_if_needed else (0, 0)
            box = -top - down, -left - across, height + 2 * down, width + 2 * across
            images.pad(box, None, self.padding_mode, self.fill)
        images.crop((*random.below(images.sides[0] - size[0] + 1, images.sides[1] - size[1] + 1), *size), size)


class Pad(Transform):
    """Adds a border to each image.

    Args:
        padding: The border's width in pixels: one number for all sides, (left and right, top and bottom), or (left,
            top, right, bottom). A negative number crops.
        fill: The value of a constant border: one number, or one for each channel.
        padding_mode: "constant" uses `fill`, and "edge" repeats the outermost pixel. "reflect" mirrors the image
            without repeating that pixel, and "symmetric" mirrors it with that pixel. Boxes and keypoints can follow
            only "constant".
    """

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.padding = arguments.margins(padding)
        self.fill = arguments.fills(fill)
        self.padding_mode = arguments.padding_mode(padding_mode)

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.pad(images, self.padding, self.fill, self.padding_mode)


class _RandomFlip(Sometimes):
    _horizontal: bool

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.flip(random.bernoulli(self.p), horizontal=self._horizontal)


class RandomHorizontalFlip(_RandomFlip):
    """Swaps left and right in some of the images.

    Args:
        p: The probability that an image is flipped.
    """

    _horizontal = True


class RandomVerticalFlip(_RandomFlip):
    """Swaps top and bottom in some of the images.

    Args:
        p: The probability that an image is flipped.
    """

    _horizontal = False
