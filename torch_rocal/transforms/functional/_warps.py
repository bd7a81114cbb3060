"""The functions that bend an image: torchvision's, and then rocAL's."""

import torch

from torch_rocal._batch import Images
from torch_rocal._plan.geometry import Warp
from torch_rocal._plan.ops import Operand
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import per_sample
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _matrices as matrices
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size
from torch_rocal.transforms.functional._parameters import (
    Numbers,
    Rows,
    as_floats,
    checked_rows,
    numbers,
    pairs,
    refuse_grad,
    rows,
    start,
)


def _finish(images: Pending, warp: Warp, interpolation: Interpolation, fill: Fill) -> Images:
    images.warp(warp, arguments.warp_interpolation(interpolation).value, arguments.fills(fill))
    return images.finish()


def affine(
    inpt: Images,
    angle: Numbers,
    translate: Rows,
    scale: Numbers,
    shear: float | Rows,
    interpolation: Interpolation = "nearest",
    fill: Fill = None,
    center: Rows | None = None,
) -> Images:
    """Shears, rotates, scales and translates images. They keep their size.

    Args:
        inpt: The images.
        angle: The clockwise angle in degrees. Per image.
        translate: The shift in pixels, as (x, y). Per image.
        scale: The zoom factor, above 0. Per image.
        shear: The shear in degrees: one number for x alone, (x, y), or a row of (x, y) for each image.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
        center: The (x, y) to shear, rotate and scale about, in pixels from the top left corner. By default it is the
            image's middle. Per image.
    """
    images = start(inpt)
    given = as_floats(shear, "shear")
    shears = pairs(images, given if given.dim() else torch.nn.functional.pad(given[None], (0, 1)), "shear")
    scales = numbers(images, scale, "scale", arguments.POSITIVE)
    linear = matrices.undoing(numbers(images, angle, "angle"), scales, shears)
    pivot = matrices.middle(images.sides) if center is None else rows(images, center, "center", (2,))
    x, y = rows(images, translate, "translate", (2,))
    warp = matrices.affine(linear, pivot, (pivot[0] + x, pivot[1] + y))
    return _finish(images, warp, interpolation, fill)


def rotate(
    inpt: Images,
    angle: Numbers,
    interpolation: Interpolation = "nearest",
    expand: bool = False,
    center: Rows | None = None,
    fill: Fill = None,
) -> Images:
    """Rotates images anticlockwise.

    Args:
        inpt: The images.
        angle: The angle in degrees. Per image.
        interpolation: "nearest", "bilinear" or "bicubic".
        expand: Whether to make each result large enough for the whole rotated image. The result is then a tensor only
            if the input is one, and all its images share `angle` and `center`.
        center: The (x, y) to rotate about, in pixels from the top left corner. By default it is the image's middle. Per
            image.
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """
    images = start(inpt)
    pivot = None if center is None else rows(images, center, "center", (2,))
    warp, sides = matrices.rotation(images.sides, numbers(images, angle, "angle"), pivot, expand)
    size = None
    if expand and images.size is not None:
        size = _expanded_size(images.size, angle, center)
    images.warp(warp, arguments.warp_interpolation(interpolation).value, arguments.fills(fill), sides=sides, size=size)
    return images.finish()


def _expanded_size(size: tuple[int, int], angle: Numbers, center: Rows | None) -> tuple[int, int] | None:
    """None if images may differ in it."""
    angles, pivots = as_floats(angle, "angle")[None], None if center is None else as_floats(center, "center")[None]
    if angles.dim() > 1 or (pivots is not None and pivots.dim() > 2):
        return None
    one = Pending(torch.empty((1, *size), device="meta"))
    _, sides = matrices.rotation(one.sides, per_sample(angles)[0], None if pivots is None else per_sample(pivots), True)
    assert sides is not None
    [(height, width)] = one.evaluate(*sides).long().tolist()
    return height, width


def perspective(
    inpt: Images,
    startpoints: Rows | None,
    endpoints: Rows | None,
    interpolation: Interpolation = "bilinear",
    fill: Fill = None,
    coefficients: Rows | None = None,
) -> Images:
    """Warps images with the projection that takes four points to four others. They keep their size.

    Args:
        inpt: The images.
        startpoints: Four (x, y) points of the source, in pixels, of which no three lie on one line. Per image.
        endpoints: The four points of the result at which those appear. Per image.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
        coefficients: The eight coefficients of Pillow's perspective transform, which map the result to the source. With
            these, both lists of points must be None. Per image.
    """
    images = start(inpt)
    if coefficients is not None and startpoints is None and endpoints is None:
        warp = Warp("project", (*rows(images, coefficients, "coefficients", (8,)), 1))
    elif coefficients is None and startpoints is not None and endpoints is not None:
        starts, ends = _corners(images, startpoints, "startpoints"), _corners(images, endpoints, "endpoints")
        warp = matrices.perspective(starts, ends)
    else:
        raise ValueError("give either startpoints and endpoints, or coefficients")
    return _finish(images, warp, interpolation, fill)


def _corners(images: Pending, points: Rows, name: str) -> list[matrices.Point]:
    corners = checked_rows(images, points, name, (4, 2))
    if not torch.compiler.is_compiling():
        before, after = (corners.roll(shift, 1) - corners for shift in (1, -1))
        if (before[..., 0] * after[..., 1] == before[..., 1] * after[..., 0]).any():
            raise ValueError(f"three of the {name} lie on one line, so they define no perspective")
    entries = per_sample(corners)
    return [entries[first : first + 2] for first in range(0, 8, 2)]


def elastic(
    inpt: Images, displacement: torch.Tensor, interpolation: Interpolation = "bilinear", fill: Fill = None
) -> Images:
    """Moves each pixel by a given displacement.

    Args:
        inpt: The images, which must all have one size.
        displacement: A tensor of (1, H, W, 2), or (N, H, W, 2) for a field for each image, best on the images' device.
            It has the (x, y) from each pixel to the place that it shows, on a scale where the image reaches from -1 to
            1.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """
    images = start(inpt)
    refuse_grad(displacement, "displacement")
    shape = tuple(displacement.shape)
    if len(shape) != 4 or shape[0] not in (1, len(images)) or shape[1:] != (*(images.size or shape[1:3]), 2):
        raise ValueError(f"displacement must be (1 or {len(images)}, H, W, 2), with the images' H and W, not {shape}")
    field = displacement.permute(0, 3, 1, 2).to(inpt.device, torch.float32).expand(len(images), -1, -1, -1)
    return _finish(images, Warp("displace", field=Operand(field)), interpolation, fill)


def fisheye(inpt: Images, interpolation: Interpolation = "nearest", fill: Fill = None) -> Images:
    """Magnifies the middle of each image as a fisheye lens does. `FishEye` gives the formula.

    Args:
        inpt: The images.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the corners: one number, or one for each channel. None is 0.
    """
    images = start(inpt)
    return _finish(images, Warp("fisheye"), interpolation, fill)


def lens_correction(
    inpt: Images,
    camera_matrix: Rows,
    distortion_coeffs: Rows,
    interpolation: Interpolation = "bilinear",
    fill: Fill = None,
) -> Images:
    """Removes a lens's distortion, with OpenCV's camera model.

    Args:
        inpt: The images.
        camera_matrix: (fx, cx, fy, cy): the focal length and the optical centre along x and then along y, in pixels.
            The focal lengths must be above 0. Per image.
        distortion_coeffs: (k1, k2, p1, p2, k3), where the k are the radial coefficients and the p the tangential ones.
            Per image.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """
    images = start(inpt)
    camera = checked_rows(images, camera_matrix, "camera_matrix", (4,))
    checked_rows(images, camera[:, ::2], "the focal lengths in camera_matrix", (2,), arguments.POSITIVE)
    warp = Warp("lens", (*per_sample(camera), *rows(images, distortion_coeffs, "distortion_coeffs", (5,))))
    return _finish(images, warp, interpolation, fill)


def warp_affine(
    inpt: Images, matrix: Rows, size: Size | None = None, interpolation: Interpolation = "bilinear", fill: Fill = None
) -> Images:
    """Warps images with an affine matrix that maps the result to the source.

    Args:
        inpt: The images.
        matrix: The six numbers (a, b, c, d, e, f). The result shows at (x, y) what the source has at
            `(a * x + b * y + c, d * x + e * y + f)`. Both count in pixels from the middle of their image. Per image.
        size: The result's (height, width) in pixels, or one number for a square. By default it is the source's.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: The value of the pixels that the warp leaves empty: one number, or one for each channel.
    """
    images = start(inpt)
    sides, mode = (
        None if size is None else arguments.height_and_width(size),
        arguments.warp_interpolation(interpolation),
    )
    steps.warp_affine(images, rows(images, matrix, "matrix", (6,)), sides, mode.value, arguments.fills(fill))
    return images.finish()
