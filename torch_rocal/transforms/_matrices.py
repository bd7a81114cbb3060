"""The matrices of torchvision's warps, from the output to the source, as `Warp` takes them."""

import math

import torch

from torch_rocal._plan.geometry import Warp
from torch_rocal._plan.tables import Parameter, repeat_row, table


def middles(sizes: torch.Tensor) -> torch.Tensor:
    """As (x, y)."""
    return sizes.flip(1).double() / 2


def affine(linear: torch.Tensor, source: torch.Tensor, output: torch.Tensor) -> Warp:
    """`linear` is (N, 2, 2), and the place `output` shows the place `source`."""
    shift = source - (linear * output.unsqueeze(1)).sum(2)
    return Warp("project", table(len(linear), linear[:, 0], shift[:, 0], linear[:, 1], shift[:, 1], 0, 0, 1))


def undoing(
    count: int, angle: Parameter, scale: Parameter = 1, shear: tuple[Parameter, Parameter] = (0, 0)
) -> torch.Tensor:
    """The inverse of shearing along x and then y, turning clockwise, and scaling. Angles are in degrees."""
    turn, lean_x, lean_y = (table(count, angle, *shear) * (math.pi / 180)).unbind(1)
    stretch, slope = lean_y.cos(), lean_x.tan()
    cosine, sine = (turn - lean_y).cos() / stretch, (turn - lean_y).sin() / stretch
    entries = torch.stack([turn.cos() - sine * slope, turn.sin() + cosine * slope, -sine, cosine], dim=1)
    return (entries / table(count, scale)).view(count, 2, 2)


def rotation(
    sizes: torch.Tensor, angle: Parameter, center: torch.Tensor | None, expand: bool
) -> tuple[Warp, torch.Tensor | None]:
    """Anticlockwise. With `expand` it also gives the sizes that hold the whole result."""
    count, middle = len(sizes), middles(sizes)
    linear, pivot = undoing(count, -angle), middle if center is None else center
    if not expand:
        return affine(linear, pivot, pivot), None
    # Torchvision rounds the ends of the turned image outward, after cutting them to four decimals.
    reach = (linear.abs() * middle.unsqueeze(1)).sum(2)
    moved = pivot + (linear * (middle - pivot).unsqueeze(1)).sum(2)
    low, high = (((moved + side * reach) * 1e4).trunc() / 1e4 for side in (-1, 1))
    sides = high.ceil() - low.floor()
    if center is None:  # But it makes right angles exactly.
        sides = torch.where(table(count, angle) % 90 == 0, (2 * reach).round(), sides)
    return affine(linear, moved, sides / 2), sides.flip(1).long()


def perspective(starts: torch.Tensor, ends: torch.Tensor) -> Warp:
    """Takes four corners to four others. Both are (N, 4, 2), as (x, y)."""
    return Warp("project", (_from_basis(starts) @ _adjugate(_from_basis(ends))).flatten(1))


def _from_basis(corners: torch.Tensor) -> torch.Tensor:
    """The projection that takes the three unit vectors and their sum to the corners, at some scale."""
    points = torch.nn.functional.pad(corners.double(), (0, 1), value=1.0).transpose(1, 2)
    matrix = points[..., :3] * (_adjugate(points[..., :3]) @ points[..., 3:]).transpose(1, 2)
    return matrix / (matrix.abs().sum((1, 2), keepdim=True) + 1)


def _adjugate(matrix: torch.Tensor) -> torch.Tensor:
    """The inverse at some scale, which exists for every matrix."""
    columns = matrix.transpose(1, 2)
    return torch.linalg.cross(columns.roll(-1, 1), columns.roll(1, 1))


def for_all(point: tuple[float, ...] | None, count: int) -> torch.Tensor | None:
    return None if point is None else repeat_row(tuple(point), count, torch.float64)
