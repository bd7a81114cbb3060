"""The functions that bend an image: torchvision's, and then rocAL's."""

import torch

from torch_rocal._batch import Images
from torch_rocal._plan.geometry import Warp
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.program import Given
from torch_rocal._plan.tables import table
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _matrices as matrices
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation, Size
from torch_rocal.transforms._base import start
from torch_rocal.transforms.functional._parameters import Numbers, Rows, numbers, rows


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
    """`translate`, `shear` and `center` are (x, y). One number for `shear` is along x."""
    images = start(inpt)
    shears = rows(images, (shear, 0) if isinstance(shear, int | float) else shear, "shear", (2,))
    scales = numbers(images, scale, "scale", arguments.POSITIVE)
    linear = matrices.undoing(len(images), numbers(images, angle, "angle"), scales, (shears[:, 0], shears[:, 1]))
    pivot = matrices.middles(images.sizes) if center is None else rows(images, center, "center", (2,))
    warp = matrices.affine(linear, pivot, pivot + rows(images, translate, "translate", (2,)))
    return _finish(images, warp, interpolation, fill)


def rotate(
    inpt: Images,
    angle: Numbers,
    interpolation: Interpolation = "nearest",
    expand: bool = False,
    center: Rows | None = None,
    fill: Fill = None,
) -> Images:
    """With `expand`, the result is a tensor only if the input is one, and has one angle and no `center`."""
    images = start(inpt)
    pivot = None if center is None else rows(images, center, "center", (2,))
    warp, sizes = matrices.rotation(images.sizes, numbers(images, angle, "angle"), pivot, expand)
    size = None
    if expand and images.size is not None and isinstance(angle, int | float) and center is None:
        [(height, width)] = matrices.rotation(torch.tensor([images.size], device="cpu"), angle, None, True)[1].tolist()  # type: ignore[union-attr]
        size = height, width
    images.warp(warp, arguments.warp_interpolation(interpolation).value, arguments.fills(fill), sizes=sizes, size=size)
    return images.finish()


def perspective(
    inpt: Images,
    startpoints: Rows | None,
    endpoints: Rows | None,
    interpolation: Interpolation = "bilinear",
    fill: Fill = None,
    coefficients: Rows | None = None,
) -> Images:
    """Takes four (x, y) corners to four others, or else uses Pillow's eight `coefficients`."""
    images = start(inpt)
    if coefficients is not None and startpoints is None and endpoints is None:
        warp = Warp("project", table(len(images), rows(images, coefficients, "coefficients", (8,)), 1))
    elif coefficients is None and startpoints is not None and endpoints is not None:
        starts, ends = rows(images, startpoints, "startpoints", (4, 2)), rows(images, endpoints, "endpoints", (4, 2))
        warp = matrices.perspective(starts, ends)
    else:
        raise ValueError("give either startpoints and endpoints, or coefficients")
    return _finish(images, warp, interpolation, fill)


def elastic(
    inpt: Images, displacement: torch.Tensor, interpolation: Interpolation = "bilinear", fill: Fill = None
) -> Images:
    """`displacement` is (1, H, W, 2) or (N, H, W, 2), as (x, y) on a scale where the image reaches from -1 to 1."""
    images = start(inpt)
    if displacement.dim() != 4 or displacement.shape[0] not in (1, len(images)) or displacement.shape[3] != 2:
        raise ValueError(f"displacement must be (1 or {len(images)}, H, W, 2), not {tuple(displacement.shape)}")
    field = start(displacement.permute(0, 3, 1, 2)).finish()
    assert isinstance(field, torch.Tensor)
    field = field.to(inpt.device, torch.float32).expand(len(images), -1, -1, -1)
    return _finish(images, Warp("displace", table(len(images), 0), Given(field, len(images))), interpolation, fill)


def fisheye(inpt: Images, interpolation: Interpolation = "nearest", fill: Fill = None) -> Images:
    images = start(inpt)
    return _finish(images, Warp("fisheye", table(len(images), 0)), interpolation, fill)


def lens_correction(
    inpt: Images,
    camera_matrix: Rows,
    distortion_coeffs: Rows,
    interpolation: Interpolation = "bilinear",
    fill: Fill = None,
) -> Images:
    images = start(inpt)
    camera = rows(images, camera_matrix, "camera_matrix", (4,))
    rows(images, camera[:, ::2], "the focal lengths in camera_matrix", (2,), arguments.POSITIVE)
    warp = Warp("lens", table(len(images), camera, rows(images, distortion_coeffs, "distortion_coeffs", (5,))))
    return _finish(images, warp, interpolation, fill)


def warp_affine(
    inpt: Images, matrix: Rows, size: Size | None = None, interpolation: Interpolation = "bilinear", fill: Fill = None
) -> Images:
    images = start(inpt)
    sides, mode = (
        None if size is None else arguments.height_and_width(size),
        arguments.warp_interpolation(interpolation),
    )
    steps.warp_affine(images, rows(images, matrix, "matrix", (6,)), sides, mode.value, arguments.fills(fill))
    return images.finish()
