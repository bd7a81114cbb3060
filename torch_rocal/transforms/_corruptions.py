"""Torchvision's transforms that take detail away."""

from collections.abc import Sequence

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Size, Varied
from torch_rocal.transforms._base import Sometimes, Transform


class GaussianBlur(Transform):
    """Blurs each image with a Gaussian kernel of random strength. The image is reflected at its edges.

    Args:
        kernel_size: The kernel's (width, height) in pixels, or one number for both. They must be odd, and at most 4095.
        sigma: The standard deviation in pixels, above 0: one number, or a (min, max) pair to draw from.
    """

    def __init__(self, kernel_size: Size, sigma: Varied = (0.1, 2.0)) -> None:
        super().__init__()
        self.kernel_size = arguments.kernel_sides(kernel_size)
        self.sigma = arguments.span(sigma, "sigma", arguments.POSITIVE)

    def _apply_to(self, images: Pending, random: Random) -> None:
        sigma = random.between(self.sigma)
        images.add("gaussian_blur", self.kernel_size[1], self.kernel_size[0], sigma, sigma)


class GaussianNoise(Transform):
    """Adds independent normal noise to each value.

    Args:
        mean: The noise's mean, as a fraction of white.
        sigma: The noise's standard deviation, as a fraction of white.
        clip: Whether to clamp the results between black and white. Otherwise uint8 values wrap around. uint16 values
            are always clamped.
    """

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean = arguments.number(mean, "mean")
        self.sigma = arguments.number(sigma, "sigma", 0)
        self.clip = clip

    def _apply_to(self, images: Pending, random: Random) -> None:
        images.add("gaussian_noise", random.share(), self.mean, self.sigma, int(self.clip))


class RandomErasing(Sometimes):
    """Overwrites a random box in some of the images. If ten draws give no box that fits, the image stays as it is.

    Args:
        p: The probability that an image is changed.
        scale: The (min, max) of the box's area, as a fraction of the image's.
        ratio: The (min, max) of the box's height divided by its width. The draw is uniform in the logarithm.
        value: What to write, on the images' own scale: one number, one for each channel, or "random" for standard
            normal noise, which suits normalised images.
        inplace: Accepted as in torchvision, and ignored. The input is never changed.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Varied | str = 0.0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        self.scale = arguments.ordered_pair(scale, "scale", 0, 1)
        self.ratio = arguments.positive_range(ratio, "ratio")
        self.value = arguments.erasing_value(value, "value")
        self.inplace = inplace

    def _apply_to(self, images: Pending, random: Random) -> None:
        box, among = random.erased_box(images.sides, self.scale, self.ratio), random.bernoulli(self.p)
        steps.erase(images, box, self.value, random, among)


class JPEG(Transform):
    """Compresses each image as a JPEG and decodes it again, on the images' own device. It takes only uint8 images.

    Args:
        quality: The JPEG quality, from 1 to 100: one integer, or a (min, max) pair to draw from, both included.
    """

    def __init__(self, quality: Size) -> None:
        super().__init__()
        self.quality = arguments.integer_span(quality, "quality", 1, 100)

    def _apply_to(self, images: Pending, random: Random) -> None:
        low, high = self.quality
        images.compress(random.index(high - low + 1) + low)
