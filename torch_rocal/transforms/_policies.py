"""AutoAugment and its kin. Each image draws an operation, and takes only that one of the steps that are written."""

import enum
import functools
import math
from collections.abc import Sequence

import torch

from torch_rocal._plan.pending import Pending, Sides
from torch_rocal._plan.random import Random
from torch_rocal._plan.values import Number, Table, compute, equal, less, nearest, trunc
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation
from torch_rocal.transforms._learned import POLICIES, AutoAugmentPolicy
from torch_rocal.transforms._matrices import turning
from torch_rocal.transforms._warps import Warping

# Operations, each with its weakest and strongest magnitude. A translation of less than one is a share of a side.
Space = tuple[tuple[str, float, float], ...]
# An image's draw: the space, the number of the operation in it, and its magnitude without and with a sign.
_Step = tuple[Space, Number, Number, Number]

_STEPS = {
    "Brightness": "brightness",
    "Color": "saturation",
    "Contrast": "contrast",
    "Sharpness": "sharpness",
    "Posterize": "posterize",
    "Solarize": "solarize",
    "AutoContrast": "autocontrast",
    "Equalize": "equalize",
    "Invert": "invert",
}
_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")


def _space(shear: float, shift: float, degrees: float, change: float, bits: tuple[int, int], *more: str) -> Space:
    strongest = {"ShearX": shear, "ShearY": shear, "TranslateX": shift, "TranslateY": shift, "Rotate": degrees}
    strongest |= dict.fromkeys(("AutoContrast", "Equalize", *more), 0)
    enhancements = [(name, 0, change) for name in _ENHANCEMENTS if change]
    return (
        *((name, 0, most) for name, most in strongest.items()),
        ("Posterize", *bits),
        ("Solarize", 1, 0),
        *enhancements,
    )


_AUTO = _space(0.3, 150 / 331, 30, 0.9, (8, 4), "Invert")
_RAND = _space(0.3, 150 / 331, 30, 0.9, (8, 4), "Identity")
_WIDE = _space(0.99, 32, 135, 0.99, (8, 2), "Identity")
_MIX = _space(0.3, 1 / 3, 30, 0.9, (4, 0))
_MIX_WITHOUT_ENHANCEMENTS = _space(0.3, 1 / 3, 30, 0, (4, 0))


def _magnitudes(space: Space, bins: int, as_pillow: bool) -> torch.Tensor:
    """A column of them, by operation and then by strength."""
    parts = []
    for name, weakest, strongest in space:
        # Where a threshold falls on a level, or a translation on a pixel, torchvision's rounding decides the result.
        # Pillow rounds its results down, so there it decides those of any other step too.
        is_decisive = strongest > 1 if "Translate" in name else as_pillow or name == "Solarize"
        dtype = torch.float32 if is_decisive else torch.float64
        parts.append(torch.linspace(weakest, strongest, bins, dtype=dtype, device="cpu").double())
    return torch.cat(parts).unsqueeze(1)


_known_magnitudes = functools.lru_cache(maxsize=64)(_magnitudes)


def _matrix(name: str, signed: Number, sides: Sides, is_share: bool, as_pillow: bool) -> Sequence[Number]:
    """Where its places count from, as a share of each side, and its entries."""
    if name == "Rotate":
        cosine, sine = turning(signed, as_pillow)
        return 0.5, cosine, 0 - sine, 0, sine, cosine, 0, 0, 0, 1
    entries: list[Number] = [1, 0, 0, 0, 1, 0, 0, 0, 1]
    if "Translate" in name:  # A product that should be whole may fall just short.
        signed = trunc((0 - signed) * (sides[int(name == "TranslateX")] if is_share else 1) * (1 + 1e-12))
    elif as_pillow:  # Torchvision goes by way of degrees, and the last bit may decide a level.
        signed = compute("tan", compute("atan", signed) * (180 / math.pi) * (math.pi / 180))
    entries[{"ShearX": 1, "TranslateX": 2, "ShearY": 3, "TranslateY": 5}[name]] = signed
    return 0, *entries


class _Policy(Warping):
    def _draw_step(
        self, images: Pending, random: Random, space: Space, bins: int, operation: Number, strength: Number
    ) -> _Step:
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0
        [magnitude] = Table((_magnitudes if is_traced else _known_magnitudes)(space, bins, images.is_pillows)).row(
            operation * bins + strength
        )
        return space, operation, magnitude, magnitude * (1 - 2 * random.index(2))

    def _take_step(self, images: Pending, step: _Step, among: Number | None = None) -> None:
        if images.targets is not None:
            raise TypeError(f"{type(self).__name__} takes no boxes, masks or keypoints")
        (space, operation, magnitude, signed), manner = step, images.warp_manner(self.interpolation.value, self.fill)
        for number, (name, _, strongest) in enumerate(space):
            chosen = equal(operation, number) if among is None else equal(operation, number) * among
            if name in _ENHANCEMENTS:
                images.add(_STEPS[name], 1 + signed, among=chosen)
            elif name in _STEPS:
                argument = nearest(magnitude) if name == "Posterize" else magnitude * steps.white(images)
                images.add(_STEPS[name], argument, among=chosen)
            elif name != "Identity":
                matrix = _matrix(name, signed, images.sides, strongest < 1, images.is_pillows)
                images.add("project", *manner, *matrix, among=chosen)


def _learned_table(policy: str) -> Table:
    names = [name for name, _, _ in _AUTO]
    lines = [[each for name, *rest in line for each in (names.index(name), *rest)] for line in POLICIES[policy]]
    return Table(torch.tensor(lines, dtype=torch.float64, device="cpu"))


class AutoAugment(_Policy):
    """Applies to each image a random pair of operations from a learned policy (Cubuk and others, 2019).

    It takes no boxes, masks or keypoints.

    Args:
        policy: An `AutoAugmentPolicy`, or "imagenet", "cifar10" or "svhn".
        interpolation: "nearest", "bilinear" or "bicubic", for the shears, translations and rotations.
        fill: The value of the pixels that those leave empty: one number, or one for each channel. None is 0.
    """

    def __init__(
        self,
        policy: enum.Enum | str = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        name = policy.value if isinstance(policy, enum.Enum) else policy
        if name not in POLICIES:
            raise ValueError(f"policy must be one of {', '.join(map(repr, POLICIES))}, not {policy!r}")
        self.policy = AutoAugmentPolicy(name)

    def _apply_to(self, images: Pending, random: Random) -> None:
        line = _learned_table(self.policy.value).row(random.index(len(POLICIES[self.policy.value])))
        for operation, chance, magnitude in (line[:3], line[3:]):
            step = self._draw_step(images, random, _AUTO, 10, operation, magnitude)
            self._take_step(images, step, less(random.share(), chance))


class RandAugment(_Policy):
    """Applies several random operations to each image, all at one strength.

    It takes no boxes, masks or keypoints.

    Args:
        num_ops: How many operations an image takes. Each is drawn independently from 14, of which one changes nothing.
        magnitude: The strength, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of strengths from the weakest to the strongest, at least 2.
        interpolation: "nearest", "bilinear" or "bicubic", for the shears, translations and rotations.
        fill: The value of the pixels that those leave empty: one number, or one for each channel. None is 0.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = "nearest",
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_ops = arguments.integer(num_ops, "num_ops", 0)
        self.num_magnitude_bins = arguments.integer(num_magnitude_bins, "num_magnitude_bins", 2)
        self.magnitude = arguments.integer(magnitude, "magnitude", 0, num_magnitude_bins - 1)

    def _apply_to(self, images: Pending, random: Random) -> None:
        bins = self.num_magnitude_bins
        magnitude = arguments.integer(self.magnitude, "magnitude", 0, bins - 1)  # Schedules change it.
        for _ in range(self.num_ops):
            self._take_step(images, self._draw_step(images, random, _RAND, bins, random.index(len(_RAND)), magnitude))


class TrivialAugmentWide(_Policy):
    """Applies one random operation to each image, at a random strength.

    It has the operations of `RandAugment`, with wider ranges. It takes no boxes, masks or keypoints.

    Args:
        num_magnitude_bins: The number of strengths to draw from, at least 2.
        interpolation: "nearest", "bilinear" or "bicubic", for the shears, translations and rotations.
        fill: The value of the pixels that those leave empty: one number, or one for each channel. None is 0.
    """

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Interpolation = "nearest", fill: Fill = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = arguments.integer(num_magnitude_bins, "num_magnitude_bins", 2)

    def _apply_to(self, images: Pending, random: Random) -> None:
        bins = self.num_magnitude_bins
        self._take_step(
            images, self._draw_step(images, random, _WIDE, bins, random.index(len(_WIDE)), random.index(bins))
        )


class AugMix(_Policy):
    """Blends each image with several copies of it, each of which has taken a chain of random operations.

    It takes no boxes, masks or keypoints.

    Args:
        severity: The greatest strength of an operation, from 1 to 10.
        mixture_width: The number of copies, at least 1.
        chain_depth: The number of operations in a chain. With 0 or less, it is drawn from 1 to 3 for each chain.
        alpha: The parameter of the Beta and Dirichlet distributions of the weights, above 0.
        all_ops: Whether the operations include changes of brightness, contrast, saturation and sharpness.
        interpolation: "nearest", "bilinear" or "bicubic", for the shears, translations and rotations.
        fill: The value of the pixels that those leave empty: one number, or one for each channel. None is 0.
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = "bilinear",
        fill: Fill = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.severity = arguments.integer(severity, "severity", 1, 10)
        self.mixture_width = arguments.integer(mixture_width, "mixture_width", 1)
        self.chain_depth = arguments.integer(chain_depth, "chain_depth")
        self.alpha = arguments.number(alpha, "alpha", arguments.POSITIVE)
        self.all_ops = all_ops

    def _apply_to(self, images: Pending, random: Random) -> None:
        space, dtype = _MIX if self.all_ops else _MIX_WITHOUT_ENHANCEMENTS, images.dtype
        kept, changed = random.shares(2, self.alpha)
        weights = random.shares(self.mixture_width, self.alpha)
        [start] = images.do("keep", count=1)
        total = start  # Each chain adds itself to the sum so far, which starts as the image.
        for chain in range(self.mixture_width):
            if chain:
                [total] = images.do("keep", count=1)
                images.do("go_back", start)
                images.dtype = dtype
            depth = self.chain_depth if self.chain_depth > 0 else random.index(3) + 1
            for turn in range(self.chain_depth if self.chain_depth > 0 else 3):
                step = self._draw_step(images, random, space, 10, random.index(len(space)), random.index(self.severity))
                self._take_step(images, step, less(turn, depth))
            images.cast(torch.float32)
            images.add("blend", weights[chain] * changed, 1 if chain else kept, other=total)
        images.cast(dtype)
