"""Torchvision's functions of colour, tone and detail."""

from collections.abc import Sequence
from math import inf

import torch

from torch_rocal._batch import Images
from torch_rocal._plan.random import Random
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Size
from torch_rocal.transforms.functional import _parameters as parameters
from torch_rocal.transforms.functional._parameters import Choices, Integers, Numbers, Rows, one_step, start


def to_dtype(inpt: Images, dtype: torch.dtype = torch.float32, scale: bool = False) -> Images:
    """Converts images to another dtype.

    Args:
        inpt: The images.
        dtype: The new dtype.
        scale: Whether to scale the values so that white stays white: 255 in uint8, 65535 in uint16 and 1 in floating
            point. It takes no other integer dtype.
    """
    images = start(inpt)
    arguments.check_dtype(dtype, scale)
    images.cast(dtype, scale)
    return images.finish()


def normalize(inpt: Images, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> Images:
    """Computes `(image - mean) / std` for each channel, in the images' own dtype.

    Args:
        inpt: The images, in floating point.
        mean: The value to subtract from each channel, or one value for all.
        std: The value to divide each channel by, or one value for all. It must not be 0.
        inplace: Accepted as in torchvision, and ignored. The input is never changed.
    """
    images = start(inpt)
    images.normalize(arguments.by_channel(mean, "mean"), arguments.deviations(std))
    return images.finish()


def adjust_brightness(inpt: Images, brightness_factor: Numbers) -> Images:
    """Multiplies all values by a factor, and clamps them between black and white.

    Args:
        inpt: The images.
        brightness_factor: The factor, at least 0. Per image.
    """
    return one_step(inpt, "brightness", brightness_factor=(brightness_factor, 0, inf))


def adjust_contrast(inpt: Images, contrast_factor: Numbers) -> Images:
    """Scales each value's distance from the image's mean grey.

    Args:
        inpt: The images.
        contrast_factor: The factor, at least 0. At 0 the image becomes flat grey, and 1 changes nothing. Per image.
    """
    return one_step(inpt, "contrast", contrast_factor=(contrast_factor, 0, inf))


def adjust_saturation(inpt: Images, saturation_factor: Numbers) -> Images:
    """Scales each pixel's distance from its own grey.

    Args:
        inpt: The images.
        saturation_factor: The factor, at least 0. At 0 the image loses its colour, and 1 changes nothing. Per image.
    """
    return one_step(inpt, "saturation", saturation_factor=(saturation_factor, 0, inf))


def adjust_hue(inpt: Images, hue_factor: Numbers) -> Images:
    """Shifts the hue in HSV.

    Args:
        inpt: The images.
        hue_factor: The shift as a fraction of the colour circle, from -0.5 to 0.5. Per image.
    """
    return one_step(inpt, "hue", hue_factor=(hue_factor, -0.5, 0.5))


def adjust_sharpness(inpt: Images, sharpness_factor: Numbers) -> Images:
    """Scales each image's difference from a slightly blurred copy of it.

    Args:
        inpt: The images.
        sharpness_factor: The factor, at least 0. So 0 blurs, 1 changes nothing, and more sharpens. Per image.
    """
    return one_step(inpt, "sharpness", sharpness_factor=(sharpness_factor, 0, inf))


def adjust_gamma(inpt: Images, gamma: Numbers, gain: Numbers = 1) -> Images:
    """Computes `white * gain * (image / white) ** gamma`.

    Args:
        inpt: The images.
        gamma: The exponent, at least 0. Below 1 it brightens the image, and above 1 it darkens it. Per image.
        gain: The factor on the result, at least 0. Per image.
    """
    return one_step(inpt, "gamma", gamma=(gamma, 0, inf), gain=(gain, 0, inf))


def posterize(inpt: Images, bits: Integers) -> Images:
    """Keeps only the highest bits of each value.

    Args:
        inpt: The images.
        bits: How many bits to keep, from 0 to 8. In every dtype, `2 ** bits` levels remain. Per image.
    """
    images = start(inpt)
    images.add("posterize", parameters.bounded_integers(images, bits, "bits", 0, 8))
    return images.finish()


def solarize(inpt: Images, threshold: Numbers, where: Choices = True) -> Images:
    """Inverts the values at or above a threshold.

    Args:
        inpt: The images.
        threshold: The lowest value to invert, on the images' own scale. It must not exceed white. Per image.
        where: Whether to change an image: one bool, or one for each image.
    """
    images = start(inpt)
    thresholds = parameters.numbers(images, threshold, f"for {images.dtype}, threshold", high=steps.white(images))
    images.add("solarize", thresholds, among=parameters.chosen(images, where))
    return images.finish()


def _where(inpt: Images, name: str, where: Choices) -> Images:
    images = start(inpt)
    images.add(name, among=parameters.chosen(images, where))
    return images.finish()


def invert(inpt: Images, where: Choices = True) -> Images:
    """Subtracts each value from white.

    Args:
        inpt: The images.
        where: Whether to change an image: one bool, or one for each image.
    """
    return _where(inpt, "invert", where)


def autocontrast(inpt: Images, where: Choices = True) -> Images:
    """Stretches each channel of each image so that it reaches from black to white.

    Args:
        inpt: The images.
        where: Whether to change an image: one bool, or one for each image.
    """
    return _where(inpt, "autocontrast", where)


def equalize(inpt: Images, where: Choices = True) -> Images:
    """Equalizes the histogram of each channel of each image. The histogram has 256 bins in every dtype.

    Args:
        inpt: The images.
        where: Whether to change an image: one bool, or one for each image.
    """
    return _where(inpt, "equalize", where)


def permute_channels(inpt: Images, permutation: Rows) -> Images:
    """Reorders the channels.

    Args:
        inpt: The images.
        permutation: For each channel of the result, the index of the channel that it comes from. Per image.
    """
    images = start(inpt)
    order = torch.as_tensor(permutation, device="cpu")
    if order.is_floating_point():
        raise ValueError(f"permutation must hold integers, not {permutation!r}")
    images.add("permute", *parameters.rows(images, order, "permutation", (images.channels,), 0, images.channels - 1))
    return images.finish()


def rgb_to_grayscale(inpt: Images, num_output_channels: int = 1) -> Images:
    """Converts images to grey, as a weighted sum of red, green and blue.

    Args:
        inpt: The images.
        num_output_channels: 1, or 3 for three equal channels.
    """
    images = start(inpt)
    images.to_gray(arguments.gray_channels(num_output_channels))
    return images.finish()


def grayscale_to_rgb(inpt: Images) -> Images:
    """Repeats the channel of grey images three times. Images in colour stay as they are.

    Args:
        inpt: The images.
    """
    images = start(inpt)
    if images.channels < 3:
        images.to_gray(3)
    return images.finish()


def gaussian_blur(inpt: Images, kernel_size: Size, sigma: float | Rows | None = None) -> Images:
    """Blurs images with a Gaussian kernel. They are reflected at their edges.

    Args:
        inpt: The images.
        kernel_size: The kernel's (width, height) in pixels, or one number for both. They must be odd, and at most 4095.
        sigma: The standard deviation in pixels, above 0: one number, (x, y), or a row of one or two numbers for each
            image. By default it is `0.15 * kernel_size + 0.35`.
    """
    images, (width, height) = start(inpt), arguments.kernel_sides(kernel_size)
    given = (0.15 * width + 0.35, 0.15 * height + 0.35) if sigma is None else sigma
    images.add("gaussian_blur", height, width, *parameters.pairs(images, given, "sigma", arguments.POSITIVE)[::-1])
    return images.finish()


def gaussian_noise(inpt: Images, mean: Numbers = 0.0, sigma: Numbers = 0.1, clip: bool = True) -> Images:
    """Adds independent normal noise to each value.

    Args:
        inpt: The images.
        mean: The noise's mean, as a fraction of white. Per image.
        sigma: The noise's standard deviation, as a fraction of white. Per image.
        clip: Whether to clamp the results between black and white. Otherwise uint8 values wrap around. uint16 values
            are always clamped.
    """
    given = {"mean": (mean, -inf, inf), "sigma": (sigma, 0.0, inf), "clip": (int(clip), 0.0, 1.0)}
    return one_step(inpt, "gaussian_noise", seeded=True, **given)


def erase(
    inpt: Images, i: Integers, j: Integers, h: Integers, w: Integers, v: Numbers | str, inplace: bool = False
) -> Images:
    """Overwrites a box in each image. The box may reach beyond the image's bottom and right edges.

    Args:
        inpt: The images.
        i: The box's top row, at least 0. Per image.
        j: The box's left column, at least 0. Per image.
        h: The box's height in pixels. With 0 nothing is erased. Per image.
        w: The box's width in pixels. Per image.
        v: What to write, on the images' own scale: one number, one for each channel, or "random" for standard normal
            noise. Unlike in torchvision, it cannot be a patch of pixels.
        inplace: Accepted as in torchvision, and ignored. The input is never changed.
    """
    images = start(inpt)
    sides = [
        parameters.bounded_integers(images, *named, 0, 2**27) for named in ((i, "i"), (j, "j"), (h, "h"), (w, "w"))
    ]
    parameters.refuse_grad(v, "v")
    if isinstance(v, torch.Tensor) and v.dim() > 1:
        if v.shape[1:] != (1, 1):
            raise ValueError(f'v must be one number, one for each channel, or "random", not of shape {tuple(v.shape)}')
        v = v.flatten()
    steps.erase(images, sides, arguments.erasing_value(v, "v"), Random(), None)
    return images.finish()


def jpeg(image: Images, quality: Integers) -> Images:
    """Compresses images as JPEGs and decodes them again, on their own device.

    Args:
        image: The images, which must be uint8.
        quality: The JPEG quality, an integer from 1 to 100. Per image.
    """
    images = start(image)
    images.compress(parameters.bounded_integers(images, quality, "quality", 1, 100))
    return images.finish()
