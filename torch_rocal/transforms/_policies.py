"""AutoAugment and its kin. Each image draws a row from a table of all operations at all magnitudes."""

import enum
import math

import torch

from torch_rocal._plan import pointwise
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.program import Branch
from torch_rocal._plan.tables import Parameter, cached_when_eager, repeat_row, table
from torch_rocal.transforms import _arguments as arguments
from torch_rocal.transforms import _steps as steps
from torch_rocal.transforms._arguments import Fill, Interpolation
from torch_rocal.transforms._learned import POLICIES, AutoAugmentPolicy
from torch_rocal.transforms._random import Random
from torch_rocal.transforms._warps import Warping

# Operations, each with its weakest and strongest magnitude. A translation of less than one is a share of a side.
Space = tuple[tuple[str, float, float], ...]

_STEPS = {
    "Warp": "project",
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
_COLUMNS, _SHIFT_X, _SHIFT_Y = 16, 9, 12  # Of a row.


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


def _step(
    name: str, magnitudes: torch.Tensor, signed: torch.Tensor, manner: tuple[float, ...], white: float
) -> tuple[Parameter, ...]:
    if name == "Identity":
        return (0,)
    if name in _STEPS:
        argument = (
            1 + signed if name in _ENHANCEMENTS else magnitudes.round() if name == "Posterize" else magnitudes * white
        )
        return list(_STEPS).index(name) + 1, argument
    if name == "Rotate":
        cosine, sine = (signed * (math.pi / 180)).cos(), (signed * (math.pi / 180)).sin()
        return 1, *manner, 0.5, cosine, -sine, 0, sine, cosine, 0, 0, 0, 1
    entries: list[Parameter] = [1, 0, 0, 0, 1, 0, 0, 0, 1]
    entries[{"ShearX": 1, "TranslateX": 2, "ShearY": 3, "TranslateY": 5}[name]] = signed if "Shear" in name else -signed
    return 1, *manner, 0, *entries


@cached_when_eager
def _all_rows(space: Space, bins: int, manner: tuple[float, ...], white: float) -> torch.Tensor:
    """By operation, then magnitude, then sign. Translations are not yet whole pixels."""
    blocks = []
    for name, weakest, strongest in space:
        # Where a threshold falls on a level, or a translation on a pixel, torchvision's rounding decides the result.
        dtype = torch.float32 if name == "Solarize" or ("Translate" in name and strongest > 1) else torch.float64
        magnitudes = torch.linspace(weakest, strongest, bins, dtype=dtype, device="cpu").double()
        signed = torch.stack([magnitudes, -magnitudes], dim=1).flatten()
        rows = table(2 * bins, *_step(name, signed.abs(), signed, manner, white))
        blocks.append(torch.nn.functional.pad(rows, (0, _COLUMNS - rows.shape[1])))
    return torch.cat(blocks)


class _Policy(Warping):
    def _rows(
        self, images: Pending, random: Random, space: Space, bins: int, operations: torch.Tensor, magnitudes: Parameter
    ) -> torch.Tensor:
        if images.follower is not None:
            raise TypeError(f"{type(self).__name__} takes no boxes, masks or keypoints")
        choices = _all_rows(space, bins, images.warp_manner(self.interpolation.value, self.fill), steps.white(images))
        rows = choices.index_select(0, (operations * bins + magnitudes) * 2 + random.index(2))
        columns = repeat_row((_SHIFT_X, _SHIFT_Y), 1)[0]
        shifts, is_share = rows.index_select(1, columns), space[2][2] < 1
        # A product that should be whole may fall just short.
        shifts = ((shifts * images.sizes.flip(1) if is_share else shifts) * (1 + 1e-12)).trunc()
        return rows.index_copy_(1, columns, shifts)  # For an assigned slice, torch 2.11's inductor writes invalid C++.


@cached_when_eager
def _learned_table(policy: str) -> torch.Tensor:
    names = [name for name, _, _ in _AUTO]
    lines = [[[names.index(name), p, magnitude] for name, p, magnitude in line] for line in POLICIES[policy]]
    return torch.tensor(lines, dtype=torch.float64, device="cpu")


class AutoAugment(_Policy):
    """Applies to each image one of the pairs of operations that were learned on the dataset `policy`."""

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
        lines = _learned_table(self.policy.value)
        for turn in lines.index_select(0, random.index(len(lines))).unbind(1):
            operations, chances, magnitudes = turn.unbind(1)
            rows = self._rows(images, random, _AUTO, 10, operations.long(), magnitudes.long())
            images.add_choice(tuple(_STEPS.values()), rows, random.uniform(1)[:, 0] < chances)


class RandAugment(_Policy):
    """Applies `num_ops` random operations to each image, at number `magnitude` of `num_magnitude_bins` strengths."""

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
            rows = self._rows(images, random, _RAND, bins, random.index(len(_RAND)), magnitude)
            images.add_choice(tuple(_STEPS.values()), rows)


class TrivialAugmentWide(_Policy):
    """Applies one random operation to each image, at a random one of `num_magnitude_bins` strengths."""

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Interpolation = "nearest", fill: Fill = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = arguments.integer(num_magnitude_bins, "num_magnitude_bins", 2)

    def _apply_to(self, images: Pending, random: Random) -> None:
        bins = self.num_magnitude_bins
        rows = self._rows(images, random, _WIDE, bins, random.index(len(_WIDE)), random.index(bins))
        images.add_choice(tuple(_STEPS.values()), rows)


class AugMix(_Policy):
    """Mixes each image with `mixture_width` versions of it, each after `chain_depth` random operations.

    A negative depth stands for one to three. `severity`, from 1 to 10, bounds the strengths, and `alpha` shapes the
    weights. Without `all_ops`, brightness, contrast, colour and sharpness are left out.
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
        kept, changed = random.shares(2, self.alpha).unbind(1)
        weights = random.shares(self.mixture_width, self.alpha) * changed.unsqueeze(1)
        total = Branch(None)  # Each chain adds itself to the sum so far, which starts as the image.
        for chain in range(self.mixture_width):
            images.program(fresh=True, other=total)
            depths = None if self.chain_depth > 0 else random.index(3) + 1
            for turn in range(self.chain_depth if depths is None else 3):
                rows = self._rows(images, random, space, 10, random.index(len(space)), random.index(self.severity))
                images.add_choice(tuple(_STEPS.values()), rows, None if depths is None else depths > turn)
            images.map(pointwise.cast, torch.float32, False)
            images.add("blend", weights[:, chain], 1 if chain else kept)
            if chain < self.mixture_width - 1:
                total = Branch(images.take_program())
        images.map(pointwise.cast, dtype, False)
