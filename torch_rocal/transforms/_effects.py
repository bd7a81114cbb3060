"""rocAL's effects. A parameter is a number, or a (min, max) pair to draw from for each image."""

from collections.abc import Sequence

import torch

from torch_rocal._batch import Images
from torch_rocal._plan.geometry import Warp
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size, Varied
from torch_rocal.transforms._base import Transform
from torch_rocal.transforms._inputs import start
from torch_rocal.transforms._warps import Warping


class Blend(torch.nn.Module):
    """Blends two batches as `ratio * first + (1 - ratio) * second`. It is one of rocAL's effects.

    It is called with both batches, so it cannot be a step of a `Compose`.

    Args:
        ratio: The weight of the first batch, from 0 to 1: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, ratio: Varied = (0.1, 0.9)) -> None:
        super().__init__()
        self.ratio = arguments.span(ratio, "ratio", 0, 1)

    def forward(self, first: Images, second: Images) -> Images:
        """Blends each image of `first` with the image at the same index in `second`.

        Args:
            first: A tensor or an `ImageBatch`.
            second: As many images, with the same sizes, channels, dtype and number of frames.
        """
        images = start(first)
        steps.blend(images, first, second, Random().between(self.ratio))
        return images.finish()

    def extra_repr(self) -> str:
        return f"ratio={self.ratio}"


class BoxBlur(Transform):
    """Replaces each pixel with the mean of a box around it. It is one of rocAL's effects.

    Beyond the image's edge, the outermost pixels are repeated.

    Args:
        kernel_size: The box's (width, height) in pixels, or one number for both. They must be odd, and at most 4095.
    """

    def __init__(self, kernel_size: Size = 3) -> None:
        super().__init__()
        self.kernel_size = arguments.kernel_sides(kernel_size)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("box_blur", self.kernel_size[1], self.kernel_size[0])


class Vignette(Transform):
    """Darkens each image toward its corners. It is one of rocAL's effects.

    Each pixel is multiplied by `exp(-strength * d ** 2)`, where `d` is its distance from the middle divided by the
    image's longer side.

    Args:
        strength: How much it darkens, at least 0: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, strength: Varied = 0.5) -> None:
        super().__init__()
        self.strength = arguments.span(strength, "strength", 0)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("vignette", random.between(self.strength))


class Pixelate(Transform):
    """Shrinks each image bilinearly, and enlarges it again in blocks. It is one of rocAL's effects.

    Args:
        percent: How much of each side the shrinking takes away, from 0 to 100: one number, or a (min, max) pair to draw
            from. At 75 a block is four pixels wide.
    """

    def __init__(self, percent: Varied = 50.0) -> None:
        super().__init__()
        self.percent = arguments.span(percent, "percent", 0, 100)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("pixelate", random.between(self.percent))


class Jitter(Transform):
    """Replaces each pixel with a random one from a square around it. It is one of rocAL's effects.

    Args:
        kernel_size: The square's side in pixels, from 1 to 4095: one integer, or a (min, max) pair to draw from, both
            included.
    """

    def __init__(self, kernel_size: Size = (2, 5)) -> None:
        super().__init__()
        self.kernel_size = arguments.integer_span(kernel_size, "kernel_size", 1, arguments.LONGEST_KERNEL)

    def _apply_to(self, images: Pending, random: Random) -> None:
        low, high = self.kernel_size
        images.add("jitter", random.share(), random.index(high - low + 1) + low)


class SaltAndPepper(Transform):
    """Replaces random pixels with a bright or a dark value. It is one of rocAL's effects.

    Each argument lies between 0 and 1, and is one number or a (min, max) pair to draw from.

    Args:
        amount: The fraction of the pixels that are replaced.
        salt_share: The fraction of those that get `salt`. The others get `pepper`.
        salt: The bright value, as a fraction of white.
        pepper: The dark value, as a fraction of white.
    """

    def __init__(
        self, amount: Varied = 0.05, salt_share: Varied = 0.5, salt: Varied = 1.0, pepper: Varied = 0.0
    ) -> None:
        super().__init__()
        self.amount = arguments.span(amount, "amount", 0, 1)
        self.salt_share = arguments.span(salt_share, "salt_share", 0, 1)
        self.salt = arguments.span(salt, "salt", 0, 1)
        self.pepper = arguments.span(pepper, "pepper", 0, 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        spans = (self.amount, self.salt_share, self.salt, self.pepper)
        images.add("salt_and_pepper", random.share(), *[random.between(span) for span in spans])


class Snow(Transform):
    """Adds white flakes that are five pixels across. It is one of rocAL's effects.

    The flakes are drawn anew for each image, where rocAL has a fixed pattern.

    Args:
        amount: The number of flakes for each 100 pixels, from 0 to 6.25: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, amount: Varied = 0.5) -> None:
        super().__init__()
        self.amount = arguments.span(amount, "amount", 0, steps.MOST_SNOW)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("snow", random.share(), random.between(self.amount))


class Rain(Transform):
    """Blends each image with a black layer that has bright streaks at random places. It is one of rocAL's effects.

    `amount`, `opacity` and `slant` are each one number, or a (min, max) pair to draw from.

    Args:
        amount: The number of streaks for each 250 pixels, from 0 to `250 / (width * height)`.
        width: A streak's width in pixels, from 1 to 4095.
        height: A streak's height in pixels, from 1 to 4095.
        opacity: The weight of the layer, from 0 to 1.
        slant: The streaks' angle from the vertical in degrees, from -80 to 80.
    """

    def __init__(
        self, amount: Varied = 0.5, width: int = 1, height: int = 12, opacity: Varied = (0.2, 0.3), slant: Varied = 0.0
    ) -> None:
        super().__init__()
        self.width = arguments.integer(width, "width", 1, arguments.LONGEST_KERNEL)
        self.height = arguments.integer(height, "height", 1, arguments.LONGEST_KERNEL)
        self.amount = arguments.span(amount, "amount", 0, steps.most_rain(self.width, self.height))
        self.opacity = arguments.span(opacity, "opacity", 0, 1)
        self.slant = arguments.span(slant, "slant", -steps.MOST_SLANT, steps.MOST_SLANT)

    def _apply_to(self, images: Pending, random: Random) -> None:
        amount, slant, opacity = [random.between(span) for span in (self.amount, self.slant, self.opacity)]
        images.add("rain", random.share(), amount, self.height, self.width, slant, opacity)


class Fog(Transform):
    """Blends each image with light grey in smooth patches, and reduces its colour. It is one of rocAL's effects.

    The patches are drawn anew for each image, where rocAL has a fixed pattern. Each argument lies between 0 and 1, and
    is one number or a (min, max) pair to draw from.

    Args:
        intensity: The mean weight of the fog. From place to place, the weight differs from that by up to 0.25.
        gray: The fraction of the colour that is then removed.
    """

    def __init__(self, intensity: Varied = 0.5, gray: Varied = 0.5) -> None:
        super().__init__()
        self.intensity = arguments.span(intensity, "intensity", 0, 1)
        self.gray = arguments.span(gray, "gray", 0, 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("fog", random.share(), random.between(self.intensity), random.between(self.gray))


class FishEye(Warping):
    """Magnifies the middle of each image as a fisheye lens does. It is one of rocAL's effects.

    With the image scaled to reach from -1 to 1, the result shows at radius `r` what the source has at radius
    `(r + 1 - sqrt(1 - r * r)) / 2`. The corners, beyond radius 1, are filled. Keypoints follow the pixels, and a box
    becomes the bounds of its whole warped outline. Rotated boxes are refused.

    Args:
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the corners: one number, or one for each channel. None is 0.
    """

    def __init__(self, interpolation: Interpolation = "nearest", fill: Fill = None) -> None:
        super().__init__(interpolation, fill)

    def _apply_to(self, images: Pending, random: Random) -> None:
        self._warp(images, Warp("fisheye"))


class LensCorrection(Warping):
    """Removes a lens's distortion, with OpenCV's camera model. It is one of rocAL's effects.

    Keypoints follow the pixels, and a box becomes the bounds of its whole warped outline. Rotated boxes are refused.

    Args:
        camera_matrix: (fx, cx, fy, cy): the focal length and the optical centre along x and then along y, in pixels.
            The focal lengths must be above 0.
        distortion_coeffs: (k1, k2, p1, p2, k3), where the k are the radial coefficients and the p the tangential ones.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """

    def __init__(
        self,
        camera_matrix: Sequence[float],
        distortion_coeffs: Sequence[float],
        interpolation: Interpolation = "bilinear",
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.camera_matrix = arguments.several(camera_matrix, "camera_matrix", 4)
        self.distortion_coeffs = arguments.several(distortion_coeffs, "distortion_coeffs", 5)
        arguments.pair(self.camera_matrix[::2], "the focal lengths in camera_matrix", arguments.POSITIVE)

    def _apply_to(self, images: Pending, random: Random) -> None:
        self._warp(images, Warp("lens", (*self.camera_matrix, *self.distortion_coeffs)))


class WarpAffine(Warping):
    """Warps each image with a fixed affine matrix. It is one of rocAL's effects.

    Boxes and keypoints follow by the inverse of the matrix, and raise an error if it has none.

    Args:
        matrix: The six numbers (a, b, c, d, e, f). The result shows at (x, y) what the source has at
            `(a * x + b * y + c, d * x + e * y + f)`. Both count in pixels from the middle of their image.
        size: The result's (height, width) in pixels, or one number for a square. By default it is the source's.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """

    def __init__(
        self,
        matrix: Sequence[float],
        size: Size | None = None,
        interpolation: Interpolation = "bilinear",
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.matrix = arguments.several(matrix, "matrix", 6)
        self.size = None if size is None else arguments.height_and_width(size)

    def _apply_to(self, images: Pending, random: Random) -> None:
        steps.warp_affine(images, self.matrix, self.size, self.interpolation.value, self.fill)
