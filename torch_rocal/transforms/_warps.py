"""Torchvision's transforms that bend an image."""

from collections.abc import Sequence

from torch_rocal._plan.geometry import Warp
from torch_rocal._plan.pending import Pending, Sides
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import Number, floor, less, minimum, nearest
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _matrices as matrices
from torch_rocal.transforms._arguments import Fill, Interpolation, Varied
from torch_rocal.transforms._base import Transform


class Warping(Transform):
    def __init__(self, interpolation: Interpolation, fill: Fill) -> None:
        super().__init__()
        self.interpolation = arguments.warp_interpolation(interpolation)
        self.fill = arguments.fills(fill)

    def _warp(self, images: Pending, warp: Warp, among: Number | None = None, sides: Sides | None = None) -> None:
        images.warp(warp, self.interpolation.value, self.fill, among, sides=sides)


class RandomRotation(Warping):
    """Rotates each image anticlockwise by a random angle.

    Args:
        degrees: The (min, max) of the angle. One number `x` stands for `(-x, x)`.
        interpolation: "nearest", "bilinear" or "bicubic".
        expand: Whether to make each result large enough for the whole rotated image. Boxes and keypoints then follow
            the pixels and have the result's size as their `canvas_size`, where torchvision's can be a pixel off.
        center: The (x, y) to rotate about, in pixels from the top left corner. By default it is the image's middle.
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """

    def __init__(
        self,
        degrees: Varied,
        interpolation: Interpolation = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__(interpolation, fill)
        self.degrees = arguments.angles(degrees, "degrees")
        self.expand = expand
        self.center = None if center is None else arguments.pair(center, "center")

    def _apply_to(self, images: Pending, random: Random) -> None:
        warp, sides = matrices.rotation(
            images.sides, random.between(self.degrees), self.center, self.expand, images.is_pillows
        )
        self._warp(images, warp, sides=sides)


class RandomAffine(Warping):
    """Shears, rotates, scales and translates each image by random amounts. The image keeps its size.

    Args:
        degrees: The (min, max) of the clockwise angle. One number `x` stands for `(-x, x)`.
        translate: The greatest shift in either direction, as fractions of the (width, height) from 0 to 1. The shift is
            rounded to whole pixels.
        scale: The (min, max) of the zoom factor, above 0.
        shear: The (min, max) of the shear along x in degrees, or four numbers for x and then y. One number `x` stands
            for `(-x, x)`.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
        center: The (x, y) to shear, rotate and scale about, in pixels from the top left corner. By default it is the
            image's middle.
    """

    def __init__(
        self,
        degrees: Varied,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Varied | None = None,
        interpolation: Interpolation = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.degrees = arguments.angles(degrees, "degrees")
        self.translate = None if translate is None else arguments.pair(translate, "translate", 0, 1)
        self.scale = None if scale is None else arguments.positive_range(scale, "scale")
        self.shear: tuple[float, ...] | None = None
        if isinstance(shear, Sequence) and len(shear) == 4:
            self.shear = (*arguments.angles(shear[:2], "shear"), *arguments.angles(shear[2:], "shear"))
        elif shear is not None:
            self.shear = arguments.angles(shear, "shear")
        self.center = None if center is None else arguments.pair(center, "center")

    def _apply_to(self, images: Pending, random: Random) -> None:
        shear = (*(self.shear or ()), 0, 0, 0, 0)
        angle, scale = random.between(self.degrees), random.between(self.scale or (1, 1))
        shears = random.between((shear[0], shear[1])), random.between((shear[2], shear[3]))
        pivot = moved = matrices.middle(images.sides) if self.center is None else self.center
        if self.translate is not None:
            shares = random.uniform(2)
            moved = [
                pivot[i] + nearest((shares[i] * 2 - 1) * (images.sides[1 - i] * self.translate[i])) for i in (0, 1)
            ]
        self._warp(images, matrices.affine(matrices.undoing(angle, scale, shears), pivot, moved))


class RandomPerspective(Warping):
    """Changes the perspective of some of the images, by moving each corner inward by a random amount.

    Args:
        distortion_scale: The greatest move of a corner, as a fraction of half the width and height, from 0 to 1.
        p: The probability that an image is changed.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """

    def __init__(
        self, distortion_scale: float = 0.5, p: float = 0.5, interpolation: Interpolation = "bilinear", fill: Fill = 0
    ) -> None:
        super().__init__(interpolation, fill)
        self.distortion_scale = arguments.number(distortion_scale, "distortion_scale", 0, 1)
        self.p = arguments.probability(p)

    def _apply_to(self, images: Pending, random: Random) -> None:
        sides, corners = images.sides[::-1], ((0, 0), (1, 0), (1, 1), (0, 1))
        moves = random.below(*[floor(floor(side / 2) * self.distortion_scale) + 1 for side in sides] * 4)
        starts = [[(sides[i] - 1) * is_far[i] for i in (0, 1)] for is_far in corners]
        ends = [[starts[n][i] + moves[2 * n + i] * (1 - 2 * corners[n][i]) for i in (0, 1)] for n in range(4)]
        # The corners of a single row or column say nothing about the rest of the plane.
        self._warp(images, matrices.perspective(starts, ends), random.bernoulli(self.p) * less(1, minimum(*sides)))


class ElasticTransform(Warping):
    """Moves the pixels of each image by a smooth random field.

    With boxes, masks or keypoints it waits for the GPU, since it then needs the field on the CPU too.

    Args:
        alpha: The strength: one number, or (x, y). The field is uniform noise of up to `alpha / 2` pixels in either
            direction before it is smoothed.
        sigma: The standard deviation of the Gaussian that smooths the field, from 0 to 511 pixels: one number, or (x,
            y).
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """

    def __init__(
        self, alpha: Varied = 50.0, sigma: Varied = 5.0, interpolation: Interpolation = "bilinear", fill: Fill = 0
    ) -> None:
        super().__init__(interpolation, fill)
        self.alpha = arguments.one_or_two(alpha, "alpha")
        self.sigma = arguments.one_or_two(sigma, "sigma", 0, arguments.LONGEST_KERNEL // 8)

    def _apply_to(self, images: Pending, random: Random) -> None:
        noises: list[Number] = []
        for axis in range(2):
            side = int(8 * self.sigma[axis] + 1) | 1
            noises += [random.share(), self.alpha[axis] / images.sides[1 - axis], side, side, *self.sigma[::-1]]
        self._warp(images, Warp("displace", field=images.smooth_field(noises)))
