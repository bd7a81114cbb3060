"""Checks torchvision's arguments, and brings each to one form."""

import enum
import math
import numbers
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from torch_rocal._plan.geometry import Fills


class InterpolationMode(enum.Enum):
    """The filters for resizing. Warps take only `NEAREST`, `BILINEAR` and `BICUBIC`.

    Any `interpolation` argument also takes torchvision's members, their values as strings, and Pillow's constants. On
    uint8 images both nearest filters resize as Pillow's does. On other dtypes they are torch's "nearest" and
    "nearest-exact".
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"


Size = int | Sequence[int]
Interpolation = str | int | enum.Enum
Fill = float | Sequence[float] | Mapping[Any, Any] | Fills | None
Varied = float | Sequence[float]

POSITIVE = 1e-30  # As a lower limit.
LONGEST_KERNEL = 4095

_PILLOW_FILTERS = dict(enumerate(("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")))
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def integers(value: Size, name: str, lengths: tuple[int, ...]) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(values) not in lengths or not all(isinstance(item, numbers.Integral) for item in values):
        counts = " or ".join(map(str, lengths))
        raise ValueError(f"{name} must be an integer or a sequence of {counts} integers, not {value!r}")
    return tuple(int(item) for item in values)


def sides(size: Size, name: str = "size") -> tuple[int, ...]:
    """One positive length or two."""
    values = integers(size, name, (1, 2))
    if min(values) < 1:
        raise ValueError(f"{name} must be positive, not {size!r}")
    return values


def height_and_width(size: Size, name: str = "size") -> tuple[int, int]:
    values = sides(size, name)
    return values[0], values[-1]


def resize_target(size: Size | None, max_size: int | None) -> tuple[int, ...] | None:
    if max_size is not None:
        sides([max_size], "max_size")
    if size is None:
        if max_size is None:
            raise ValueError("size and max_size cannot both be None")
        return None
    values = sides(size)
    if max_size is not None and (len(values) == 2 or max_size <= values[0]):
        raise ValueError(f"max_size needs a size that is the shorter side alone and less than it, not {size!r}")
    return values


def margins(padding: Size) -> tuple[int, int, int, int]:
    """Left, top, right and bottom."""
    values = integers(padding, "padding", (1, 2, 4))
    left, top, right, bottom = values * (4 // len(values))
    return left, top, right, bottom


def interpolation_mode(interpolation: Interpolation) -> InterpolationMode:
    name = interpolation.value if isinstance(interpolation, enum.Enum) else interpolation
    try:
        return InterpolationMode(_PILLOW_FILTERS.get(name, name) if isinstance(name, int) else name)
    except ValueError:
        known = ", ".join(repr(mode.value) for mode in InterpolationMode)
        raise ValueError(f"interpolation must be one of {known}, not {interpolation!r}") from None


def warp_interpolation(interpolation: Interpolation) -> InterpolationMode:
    mode = interpolation_mode(interpolation)
    if mode.value not in ("nearest", "bilinear", "bicubic"):
        raise ValueError(f"a warp's interpolation must be 'nearest', 'bilinear' or 'bicubic', not {mode.value!r}")
    return mode


def antialiased(antialias: bool | None, interpolation: InterpolationMode) -> bool | None:
    if antialias is False and interpolation.value in ("box", "hamming", "lanczos"):
        raise ValueError(f"{interpolation.value} interpolation always antialiases, so antialias cannot be False")
    return None if antialias is None else bool(antialias)


def one_of(value: Any, name: str, choices: Collection[Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def padding_mode(mode: str) -> str:
    return one_of(mode, "padding_mode", _PADDING_MODES)


def for_images(value: Any, name: str) -> Any:
    """`value`, or its entry for images if it maps types of input to values, as torchvision allows."""
    if not isinstance(value, Mapping):
        return value
    by_name = {getattr(key, "__name__", key): entry for key, entry in value.items()}
    for key in ("Image", "Tensor", "Video", "others"):
        if key in by_name:
            return by_name[key]
    raise ValueError(f'{name} has no entry for images: give one for tv_tensors.Image, torch.Tensor or "others"')


def floats(value: Any, name: str) -> tuple[float, ...]:
    items = value.tolist() if hasattr(value, "tolist") else value
    values = tuple(items) if isinstance(items, Sequence) else (items,)
    if not values or not all(isinstance(item, numbers.Real) and math.isfinite(item) for item in values):
        raise ValueError(f"{name} must be a finite number or a sequence of them, not {value!r}")
    return tuple(float(item) for item in values)


def fills(fill: Fill) -> Fills:
    if isinstance(fill, Fills):
        return fill
    entries = (fill, fill)
    if isinstance(fill, Mapping):
        by_name = {getattr(key, "__name__", key): entry for key, entry in fill.items()}
        if not all(isinstance(key, type) or key == "others" for key in fill):
            raise ValueError(f'fill must have types or "others" as its keys, not {list(fill)}')
        entries = (for_images({"others": None, **fill}, "fill"), by_name.get("Mask", by_name.get("others")))
        if fills(by_name.get("Video", entries[0])) != fills(entries[0]):
            raise ValueError(f"fill must be the same for images and videos, not {fill!r}")
    return Fills(*[None if entry is None else floats(entry, "fill") for entry in entries])


def _bounds(low: float, high: float) -> str:
    limits = ["above 0"] if low == POSITIVE else [f"at least {low:g}"] if low > -math.inf else []
    limits += [f"at most {high:g}"] if high < math.inf else []
    return " that is " + " and ".join(limits) if limits else ""


def number(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not low <= float(value) <= high or abs(float(value)) == math.inf:
        raise ValueError(f"{name} must be a finite number{_bounds(low, high)}, not {value!r}")
    return float(value)


def integer(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be an integer{_bounds(low, high)}, not {value!r}")
    return int(value)


def several(value: Any, name: str, count: int) -> tuple[float, ...]:
    values = floats(value, name)
    if len(values) != count:
        raise ValueError(f"{name} must be {count} numbers, not {value!r}")
    return values


def pair(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    first, second = several(value, name, 2)
    return number(first, name, low, high), number(second, name, low, high)


def one_or_two(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    values = floats(value, name)
    return pair(values * 2 if len(values) == 1 else value, name, low, high)


def span(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    """A number, or a (min, max) pair to draw from."""
    least, most = one_or_two(value, name, low, high)
    if least > most:
        raise ValueError(f"{name} must be a (min, max) pair, not {value!r}")
    return least, most


def ordered_pair(value: Any, name: str, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    """A `span` for which torchvision takes no single number."""
    return span(pair(value, name), name, low, high)


def integer_span(value: Size, name: str, low: int, high: int) -> tuple[int, int]:
    values = [integer(item, name, low, high) for item in (value if isinstance(value, Sequence) else [value])]
    least, most = span(values, name)
    return int(least), int(most)


def angles(value: Varied, name: str) -> tuple[float, float]:
    """One number is the most to either side."""
    return span((-number(value, name, 0), value) if isinstance(value, numbers.Real) else pair(value, name), name)


def kernel_sides(size: Size) -> tuple[int, int]:
    values = sides(size, "kernel_size")
    if any(side % 2 == 0 or side > LONGEST_KERNEL for side in values):
        raise ValueError(f"kernel_size must be odd and at most {LONGEST_KERNEL}, not {size!r}")
    return values[0], values[-1]


def gray_channels(count: int) -> int:
    if count not in (1, 3):
        raise ValueError(f"num_output_channels must be 1 or 3, not {count!r}")
    return int(count)


def erasing_value(value: Any, name: str) -> tuple[float, ...] | str:
    if isinstance(value, str) and value != "random":
        raise ValueError(f'{name} must be a number, one for each channel, or "random", not {value!r}')
    return value if isinstance(value, str) else floats(value, name)


def positive_range(value: Sequence[float], name: str, *, may_start_at_zero: bool = False) -> tuple[float, float]:
    values = floats(value, name)
    if len(values) != 2 or not 0 <= values[0] <= values[1] or values[1 if may_start_at_zero else 0] == 0:
        raise ValueError(f"{name} must be a (min, max) pair of positive numbers, not {value!r}")
    return values[0], values[1]


def probability(p: float) -> float:
    value = p.item() if isinstance(p, torch.Tensor) and p.numel() == 1 else p
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"p must lie between 0 and 1, not {p!r}")
    return float(value)


def check_dtype(dtype: torch.dtype, scale: bool) -> None:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, not {dtype!r}")
    if scale and dtype not in (torch.uint8, torch.uint16) and not dtype.is_floating_point:
        raise TypeError(f"scale=True converts between uint8, uint16 and floating-point types, not {dtype}")


def by_channel(value: Any, name: str) -> tuple[float, ...]:
    """An array may have the shape (C, 1, 1), in which it would broadcast."""
    return floats(value.flatten() if getattr(value, "shape", ())[1:] == (1, 1) else value, name)


def deviations(std: Sequence[float]) -> tuple[float, ...]:
    values = by_channel(std, "std")
    if 0 in values:
        raise ValueError(f"std must not be zero, but is {values}")
    return values
