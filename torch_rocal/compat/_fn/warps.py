"""Flips and warps. As in RPP, an image's middle is its pixel (width // 2, height // 2), also in a larger result."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from torch_rocal._plan.geometry import Fills, Size, Warp
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import Number, equal, floor
from torch_rocal.compat._checks import member
from torch_rocal.compat._enums import Interpolation
from torch_rocal.compat._fn.canvas import Canvas, paint, painted
from torch_rocal.compat._fn.steps import Apply, Param, image_function, refuse_boxes, row_of, table
from torch_rocal.compat._graph import ImageNode, Scale, Step
from torch_rocal.transforms import LensCorrection
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _matrices as matrices

_LINEAR = Interpolation.LINEAR_INTERPOLATION
_SAMPLING = {
    Interpolation.NEAREST_NEIGHBOR_INTERPOLATION: "nearest",
    _LINEAR: "bilinear",
    Interpolation.CUBIC_INTERPOLATION: "bicubic",
}


@image_function
def flip(node: ImageNode, *, horizontal: Param = 0, vertical: Param = 0) -> Step:
    """Flips the images.

    Args:
        horizontal, vertical: Whether to flip in that direction. Any value but 0 flips.
    """
    across, down = flipping(node, horizontal, "horizontal"), flipping(node, vertical, "vertical")

    def apply(images: Pending) -> None:
        across(images)
        down(images)

    return Step(apply)


def flipping(node: ImageNode, flag: Param, name: str = "mirror") -> Apply:
    argument = node.graph.streams.parameter(flag, name)

    def apply(images: Pending) -> None:
        if argument.handle.span != (0, 0):
            images.flip(1 - equal(argument(), 0), horizontal=name != "vertical")

    return apply


@image_function
def rotate(
    node: ImageNode,
    *,
    angle: Param = None,
    dest_width: int = 0,
    dest_height: int = 0,
    interpolation_type: Interpolation = _LINEAR,
    fill_value: float | None = None,
) -> Step:
    """Turns the images anticlockwise about their middle.

    Args:
        angle: In degrees, by default random from 0 to 180.
        fill_value: The level outside the image, by default 0.
    """
    degrees = node.graph.streams.parameter(angle, "angle", (0, 180))

    def entries() -> Sequence[Number]:
        a, b, c, d = matrices.undoing(0 - degrees())
        return a, b, 0, c, d, 0, 0, 0, 1

    return _projection(entries, _destination(dest_width, dest_height), interpolation_type, fill_value)


@image_function
def warp_affine(
    node: ImageNode,
    *,
    dest_width: int = 0,
    dest_height: int = 0,
    matrix: Sequence[float] = (0, 0, 0, 0, 0, 0),
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Applies an affine warp.

    Args:
        matrix: Six numbers, m0 to m5. The result shows at (x, y) the source's (m0 x + m2 y + m1, m3 x + m4 y + m5),
            both counted from the middle.
    """
    m = arguments.several(matrix, "matrix", 6)
    size = _destination(dest_width, dest_height)
    return _projection(lambda: (m[0], m[2], m[1], *m[3:], 0, 0, 1), size, interpolation_type)


@image_function
def warp_perspective(
    node: ImageNode,
    *,
    dest_width: int = 0,
    dest_height: int = 0,
    perspective: Sequence[float] = (1, 0, 0, 0, 1, 0, 0, 0, 1),
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Applies a perspective warp.

    Args:
        perspective: The rows of a 3 x 3 matrix: one for all samples, or one for each. It takes (x, y, 1) in the result
            to the source, both counted from the middle.
    """
    rows = table(node, perspective, "perspective", 9)
    step = _projection(lambda: row_of(rows), _destination(dest_width, dest_height), interpolation_type)
    return step._replace(is_late=step.is_late or len(rows) > 1)


def _projection(
    entries: Callable[[], Sequence[Number]], size: Size | None, interpolation: Interpolation, fill: float | None = None
) -> Step:
    """`entries` gives a matrix as `warp_perspective` takes it. The native bilinear filter would soften the edges."""
    sampling = _SAMPLING[member(interpolation, "a warp's interpolation_type", Interpolation, _SAMPLING)]
    level, is_native = _level(fill), sampling != "bilinear"

    def apply(images: Pending) -> None:
        matrix = entries()
        warp = _from_the_corner(matrix, *(floor(side / 2) + 0.5 for side in images.sides[::-1]))
        if is_native:
            return images.warp(warp, sampling, Fills((level,) if level else None), sides=size, size=size)
        rows = images.evaluate(*matrix).numpy()

        def formula(canvas: Canvas) -> torch.Tensor:
            m, (left, top) = canvas.columns(rows), canvas.middle()
            x, y, depth = (m[i] * (canvas.x - left) + (m[i + 1] * (canvas.y - top) + m[i + 2]) for i in (0, 3, 6))
            return canvas.show(x / depth + left, y / depth + top, sampling, level)

        _tell_boxes(images, warp, size)
        return paint(images, formula, size=size)

    return Step(apply, Scale.USED, None if size is None else lambda: size, is_late=not is_native)


def _from_the_corner(matrix: Sequence[Number], x: Number, y: Number) -> Warp:
    """Takes a matrix whose places count from (x, y)."""
    *rows, last = ([a, b, c - a * x - b * y] for a, b, c in (matrix[:3], matrix[3:6], matrix[6:]))
    moved = [
        own + shift * depth
        for row, shift in zip(rows, (x, y), strict=True)
        for own, depth in zip(row, last, strict=True)
    ]
    return Warp("project", [*moved, *last])


@image_function
def fish_eye(node: ImageNode, *, fill_value: float = 0.0) -> Step:
    """Swells the middle of the ellipse that fits the image, and fills the corners.

    Args:
        fill_value: The level of the corners.
    """
    level = _level(fill_value)

    def formula(canvas: Canvas) -> torch.Tensor:
        x, y = 2 * canvas.x / canvas.width - 1, 2 * canvas.y / canvas.height - 1
        squares = x * x + y * y
        # (r + 1 - sqrt(1 - r^2)) / (2 r), in a form that holds at r = 0 too.
        scales = 0.5 + 0.5 * squares.sqrt() / (1 + (1 - squares).clamp(min=0).sqrt())
        found = canvas.at((x * scales + 1) * canvas.width / 2, (y * scales + 1) * canvas.height / 2)
        return torch.where(squares <= 1, found, level)

    def apply(images: Pending) -> None:
        _tell_boxes(images, Warp("fisheye"))
        paint(images, formula)

    return Step(apply, Scale.USED, is_late=True)


@image_function
def water(
    node: ImageNode,
    *,
    amplitude_x: Param = 5.0,
    amplitude_y: Param = 5.0,
    frequency_x: Param = 0.5,
    frequency_y: Param = 0.5,
    phase_x: Param = 0.0,
    phase_y: Param = 0.0,
) -> Step:
    """Shows at (x, y) the pixel nearest to (x + ax sin(fx y + px), y + ay cos(fy x + py)). Boxes stay in place.

    Args:
        amplitude_x, amplitude_y: ax and ay, in pixels.
        frequency_x, frequency_y: fx and fy, in radians for each pixel.
        phase_x, phase_y: px and py, in radians.
    """
    given = {name: value for name, value in locals().items() if name != "node"}
    waves = [node.graph.streams.parameter(value, name) for name, value in given.items()]

    def formula(canvas: Canvas) -> torch.Tensor:
        x, y, (ax, ay, fx, fy, px, py) = canvas.x, canvas.y, canvas.drawn(*waves)
        return canvas.show(x + ax * (fx * y + px).sin(), y + ay * (fy * x + py).cos(), "nearest")

    return painted(formula)


@image_function
def remap(
    node: ImageNode,
    *,
    dest_width: int = 0,
    dest_height: int = 0,
    row_remap: Sequence[float] = (),
    col_remap: Sequence[float] = (),
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Takes each pixel from the place in the source that two tables name.

    Args:
        row_remap, col_remap: The source's row and column for each pixel of the result's `max_shape`, row by row: once
            for all samples, or for each.
    """
    refuse_boxes(node, "remap")
    size, allowed = _destination(dest_width, dest_height), (Interpolation.NEAREST_NEIGHBOR_INTERPOLATION, _LINEAR)
    sampling = _SAMPLING[member(interpolation_type, "remap's interpolation_type", Interpolation, allowed)]
    (height, width), given = size or node.sides, {"col_remap": col_remap, "row_remap": row_remap}
    tables = [table(node, each, name, height * width).reshape(-1, 1, 1, height, width) for name, each in given.items()]

    @functools.cache
    def tables_on(device: torch.device) -> list[torch.Tensor]:
        return [torch.from_numpy(each.astype(np.float32)).to(device) for each in tables]

    def formula(canvas: Canvas) -> torch.Tensor:
        rows, columns = canvas.y.shape[-2], canvas.x.shape[-1]
        x, y = (canvas.own(each)[..., :rows, :columns] for each in tables_on(canvas.pixels.device))
        return canvas.show(x, y, sampling)

    sides = None if size is None else lambda: size
    return Step(lambda images: paint(images, formula, size=size), Scale.USED, sides, is_late=True)


@image_function
def lens_correction(
    node: ImageNode, *, camera_matrix: Sequence[float] | None = None, distortion_coeffs: Sequence[float] | None = None
) -> Step:
    """Undoes a lens's distortion, as OpenCV does.

    Args:
        camera_matrix: (fx, cx, fy, cy).
        distortion_coeffs: (k1, k2, p1, p2, k3).
    """
    if camera_matrix is None or distortion_coeffs is None:
        raise TypeError("lens_correction needs both camera_matrix and distortion_coeffs")
    correction, stream = LensCorrection(camera_matrix, distortion_coeffs), node.graph.streams.new()
    return Step(lambda images: correction._apply_to(images, stream()), Scale.USED)


def _destination(width: int, height: int) -> Size | None:
    size = arguments.integer(height, "dest_height", 0), arguments.integer(width, "dest_width", 0)
    if any(size) and not all(size):
        raise ValueError("dest_width and dest_height must be given together")
    return size if all(size) else None


def _level(fill: float | None) -> float:
    return arguments.number(fill or 0, "fill_value")


def _tell_boxes(images: Pending, warp: Warp, size: Size | None = None) -> None:
    """Of a warp that is about to be painted."""
    if images.follower is not None:
        images._tell(warp.kind, 1, size or images.sides, warp.parameters)
