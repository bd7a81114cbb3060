"""A batch with the ops that transforms have asked for, and that have not yet run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import PIL
import torch

from torch_rocal._batch import NATIVE_DTYPES, WHITES, ImageBatch, Images
from torch_rocal._batch_context import current_batch
from torch_rocal._plan import pointwise
from torch_rocal._plan.following import Following
from torch_rocal._plan.geometry import WARPS, Fills, Move, Size, Warp, is_possible
from torch_rocal._plan.ops import Operand, Ops
from torch_rocal._plan.random import fresh_keys
from torch_rocal._plan.running import Application, Format, count_of, sizes_of
from torch_rocal._plan.targets import TargetTable, is_rotated
from torch_rocal._plan.values import Number, Op, Value, compute, where
from torch_rocal._targets.values import BOXES, KEYPOINTS, Sample

Sides = tuple[Number, Number]  # A height and a width.

# These follow the enums in csrc/common.
FILTERS = (
    *("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos", "magic 2013", "magic 2021", "gaussian"),
    *("plain nearest", "plain nearest-exact", "plain bilinear", "plain bicubic", "catmull-rom"),
)
MANNERS = ("Pillow 13", "Pillow 12.2", "across first", "torch")
_PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
PILLOWS_MANNER = MANNERS[(_PILLOW < (13, 0)) + (_PILLOW < (12, 2))]
PADDINGS = ("constant", "edge", "reflect", "symmetric")
_INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
AS_PILLOW = {name: len(_INTERPOLATIONS) + number for number, name in enumerate(_INTERPOLATIONS)}
CASTS = dict(zip(NATIVE_DTYPES, ("uint8", "float16", "bfloat16", "float32", "uint16"), strict=True))
# The steps in which Pillow's arithmetic differs from that of torchvision's kernels for tensors.
_PILLOWS_OWN = ("gray", "contrast", "saturation", "hue", "sharpness", "autocontrast")
# The steps that mean the same for a channel of any kind, such as alpha or depth.
_FOR_ANY_CHANNELS = ("gaussian_blur", "box_blur", "erase", "pixelate")
# The steps that tell red from blue. Values that a user gives for each channel go by the channels' places.
_KNOW_COLORS = (
    "gray",
    "contrast",
    "saturation",
    "hue",
    "twist",
    "permute",
    "fog",
    "gaussian_noise",
    "erase_with_noise",
)


class NeedsPixels(Exception):
    """A step must run in Python, so the ops so far are all that a lane can do."""


class Pending:
    """The loader starts one from a `Format` alone, to get a transform's ops once for all batches."""

    def __init__(
        self,
        source: Images | Format,
        memory_format: torch.memory_format | None = None,
        keys: torch.Tensor | None = None,
    ) -> None:
        """`memory_format` is the result's, if that is (N, C, H, W). `keys` has a row for each sample."""
        self._memory_format, self.keys = memory_format, keys
        self.where: Number | None = None  # The images that steps apply to for now, unless that is all.
        self.is_dense_if_alike = False  # Whether a result whose sizes happen to agree is a tensor.
        self.as_pillow = False  # Whether the step that is being written stands for one on PIL images.
        self.following: Following | None = None
        self.follower: Callable[[Move], None] | None = None  # Is told of each geometric step.
        self.mixing: Any = None  # The labels and partners, for the steps that mix samples.
        # What a lane has made of the ops up to the first step that needs pixels.
        self.made: tuple[Images, Sequence[Sample]] | None = None
        batch = current_batch()
        self.is_bgr = (batch is not None and batch.is_bgr) or (isinstance(source, ImageBatch) and source._is_bgr)
        self.restart(source)

    def restart(self, source: Images | Format) -> None:
        self._source: Images | None = None if isinstance(source, Format) else source
        own = source if isinstance(source, Format) else Format.of(source)
        self.channels: int = own.channels
        self.dtype: torch.dtype = own.dtype
        self.size: Size | None = own.size  # If the steps fix it for the images that they apply to.
        self._common_size = self.size  # Likewise for all images.
        self.sides: Sides = compute("source_height"), compute("source_width")
        self.ops = Ops()
        self._moves_pixels = False
        if self.targets is not None:
            self.do("follow")

    def __len__(self) -> int:
        assert self._source is not None
        return count_of(self._source)

    @property
    def has_pixels(self) -> bool:
        return self._source is not None

    @property
    def is_empty(self) -> bool:
        return self._source is not None and len(self) == 0

    @property
    def is_pillows(self) -> bool:
        return self.as_pillow and self.dtype == torch.uint8

    @property
    def format(self) -> Format:
        return Format(self.channels, self.dtype, self._common_size)

    def set_size(self, size: Size | None) -> None:
        """Says that the images which steps apply to have this size, or else may differ."""
        self.size = size
        if self.where is None and size is not None:
            self._common_size = size

    def chosen(self, among: Number | None = None) -> Number:
        """Whether an image is `among` those, and steps apply to it."""
        if self.where is None or among is None:
            return among if among is not None else self.where if self.where is not None else 1
        return among * self.where

    def do(self, name: str, *arguments: Any, count: int = 0) -> list[Value]:
        """Writes an op now, and returns its results."""
        op = Op(name, arguments, count)
        self.ops.write(op)
        return op.results()

    # Geometry. A box is (top, left, height, width), and `size` is given if the step fixes it.

    def crop(self, box: Sequence[Number], size: Size | None) -> None:
        """The box must lie inside the image."""
        self._tell("crop", self.chosen(), (box[2], box[3]), (box[1], box[0]))
        self.do("crop", self.chosen(), *box)
        self.resized((box[2], box[3]), size)

    def pad(self, box: Sequence[Number], size: Size | None, padding: str, fills: Fills) -> None:
        """A crop whose box may reach beyond the image."""
        if padding != "constant" and self.targets and not self.targets.traits.kinds.isdisjoint((BOXES, KEYPOINTS)):
            raise ValueError(f"boxes and keypoints can follow only constant padding, not {padding!r}")
        fill, mask_fill = self._fill(fills), self._mask_fill(fills) if padding == "constant" else 0
        self._tell("crop", self.chosen(), (box[2], box[3]), (box[1], box[0]))
        self.do("pad", self.chosen(), *box, PADDINGS.index(padding), mask_fill, *fill)
        self.resized((box[2], box[3]), size)

    def flip(self, among: Number, *, horizontal: bool) -> None:
        self._tell("flip", self.chosen(among), self.sides, (not horizontal,))
        self.do("flip", self.chosen(among), horizontal)

    def resize(
        self, sides: Sides, size: Size | None, filter_name: str, *, nearest_exact: bool = False, as_torch: bool = False
    ) -> None:
        """`nearest_exact` is how masks are resized."""
        self._tell("resize", self.chosen(), sides, ())
        for_masks = FILTERS.index("plain nearest-exact" if nearest_exact else "plain nearest")
        manner = "torch" if as_torch else PILLOWS_MANNER if self.is_pillows else MANNERS[0]
        self.do("resize", self.chosen(), *sides, FILTERS.index(filter_name), for_masks, MANNERS.index(manner))
        self.resized(sides, size)

    def warp(
        self,
        warp: Warp,
        interpolation: str,
        fills: Fills,
        among: Number | None = None,
        *,
        sides: Sides | None = None,
        size: Size | None = None,
    ) -> None:
        """The images keep their sizes unless `sides` are given, which only a projection may do."""
        mode, fades, *fill = self.warp_manner(interpolation, fills)
        mask_fill, chosen, after = self._mask_fill(fills), self.chosen(among), self.sides if sides is None else sides
        self._tell(warp.kind, chosen, after, warp.parameters, warp.field)
        self.do(
            "warp", chosen, *after, WARPS.index(warp.kind), warp.field, mode, fades, mask_fill, *fill, *warp.parameters
        )
        if sides is not None:
            self.resized(sides, size)

    def warp_manner(self, interpolation: str, fills: Fills) -> tuple[Any, ...]:
        """The arguments that all warps of a program start with."""
        mode = AS_PILLOW[interpolation] if self.is_pillows else _INTERPOLATIONS.index(interpolation)
        return mode, int(fills.images is not None), *self._fill(fills)

    def smooth_field(self, arguments: Sequence[Number]) -> Number | Operand:
        """A displacement of blurred noise. Targets need it on the host too, for which this waits for the device."""
        self._check_native("this transform takes")
        if self.targets is None:
            return self.do("make_field", self.chosen(), *arguments, count=1)[0]
        source = self.settle()
        layout = torch.nn.functional.pad(sizes_of(source), (1, 2))
        field = Pending(ImageBatch(torch.empty((1, 1), device=source.device), layout), keys=self._keys())
        field.do("go_back", field.smooth_field(arguments))
        field.channels, field._moves_pixels = 2, True
        made = field.finish()
        assert isinstance(made, ImageBatch)
        return Operand(made, ImageBatch(made._data.cpu(), made._layout))

    def resized(self, sides: Sides, size: Size | None) -> None:
        """Notes what an op has made of the images that steps apply to."""
        if self.where is not None:
            sides = where(self.where, sides[0], self.sides[0]), where(self.where, sides[1], self.sides[1])
        self.sides, self.size, self._common_size = sides, size, size if self.where is None else None
        self._moves_pixels = True

    # Values. A step that changes the type applies to all images.

    def cast(self, dtype: torch.dtype, scale: bool = False) -> None:
        if scale and self.dtype not in WHITES and not self.dtype.is_floating_point:
            raise TypeError(f"scale=True converts between uint8, uint16 and floating-point types, not {self.dtype}")
        if dtype == self.dtype:
            return
        if self.dtype not in NATIVE_DTYPES or dtype not in NATIVE_DTYPES:
            # Half precision would round the factor up.
            wide = (
                torch.promote_types(self.dtype, torch.float32) if scale and not dtype.is_floating_point else self.dtype
            )
            return self._in_torch(lambda images: pointwise.cast(images.to(wide), dtype, scale))
        self._step(CASTS[dtype], 1, pointwise.scale_factor(self.dtype, dtype) if scale else 1)
        self.dtype = dtype

    def round_to_levels(self) -> None:
        if self.dtype not in NATIVE_DTYPES:
            return self._in_torch(pointwise.round_to_levels)
        self._step("round_to_levels", 1)
        self.dtype = torch.uint8

    def to_unit_range(self) -> None:
        """It divides where `cast` multiplies, as torchvision's two transforms do; the last bits differ."""
        if (white := WHITES.get(self.dtype)) is not None:
            self.cast(torch.float32)
            self._step("normalize", 1, 0, 0, 0, white, white, white)

    def normalize(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        if not self.dtype.is_floating_point:
            raise TypeError(f"Normalize takes floating-point images, not {self.dtype}; put ToDtype before it")
        means, stds = self.by_channel(mean, "mean"), self.by_channel(std, "std")
        if self.dtype not in NATIVE_DTYPES and self.where is None:
            return self._in_torch(lambda images: pointwise.normalize(images, mean, std))
        self._check_native("this transform takes")
        self._step("normalize", self.chosen(), *means, *stds)

    def by_channel(self, values: tuple[float, ...], name: str) -> tuple[Number, ...]:
        """A value for each of the kernels' three channels. Images with another count go a channel at a time."""
        if len(values) not in (1, self.channels):
            raise ValueError(f"{name} has {len(values)} values, but the images have {self.channels} channels")
        return values if len(values) == 3 else values * 3 if len(values) == 1 else (compute("by_channel", *values),) * 3

    def check_levels(self, values: tuple[float, ...], name: str) -> None:
        if (white := WHITES.get(self.dtype)) is not None and not 0 <= min(values) <= max(values) < white + 1:
            kind = str(self.dtype).removeprefix("torch.")
            raise ValueError(f"{name} must lie between 0 and {white} for {kind} images, not {values}")

    def add(
        self, name: str, *arguments: Number, among: Number | None = None, other: Number | Operand = 0, shift: int = 0
    ) -> None:
        """A step of csrc/host/augment/lowering.cpp. If it reads an `other` batch, sample i reads sample i - `shift`."""
        self._check_native("this transform takes")
        if self.channels not in (1, 3) and name not in _FOR_ANY_CHANNELS:
            raise ValueError(f"this transform takes images of one or three channels, not {self.channels}")
        chosen, swaps = self.chosen(among), self.is_bgr and name in _KNOW_COLORS
        if swaps:
            self._step("permute", chosen, 2, 1, 0)
        if self.is_pillows and name in _PILLOWS_OWN:
            name, arguments = f"pillow_{name}", () if name == "autocontrast" else arguments
        self._step(name, chosen, *arguments, other=other, shift=shift)
        if swaps:
            self._step("permute", chosen, 2, 1, 0)

    def to_gray(self, channels: int, among: Number | None = None) -> None:
        if channels != self.channels and (among is not None or self.where is not None):
            raise ValueError(f"only some images would go from {self.channels} to {channels} channels")
        self.add("gray", channels, among=among)
        self.channels = channels

    def compress(self, quality: Number) -> None:
        if self.dtype != torch.uint8 or self.channels not in (1, 3):
            raise TypeError(f"JPEG takes uint8 images of one or three channels, not {self.dtype} of {self.channels}")
        if self.is_bgr:
            self._step("permute", self.chosen(), 2, 1, 0)
        self.do("compress", self.chosen(), quality)
        self._moves_pixels = True
        if self.is_bgr:
            self._step("permute", self.chosen(), 2, 1, 0)

    # Targets

    @property
    def targets(self) -> Following | None:
        return self.following if self.following is not None and self.following.is_active else None

    def follow(self, following: Following) -> None:
        """The ops of a batch take one set of targets, so any earlier one must have been settled."""
        self.following = following
        self.do("follow")

    def stop_following(self) -> None:
        if self.targets is not None:
            self.targets.is_active = False
            self.do("stop_following")

    # Running

    def evaluate(self, *values: Number) -> torch.Tensor:
        """A row of them for each sample, as they are now."""
        if self._source is None:
            self.settle()
        self.do("report", *values)
        return self._application().report(len(values))

    def finish(self) -> Images:
        """The images after all ops: a tensor if their size is fixed. The targets are then in `following`."""
        if self._source is None:
            if self.made is None:
                raise NeedsPixels
            if self.following is not None:
                self.following.arrive(self.made[1])
            return self._marked(self.made[0])
        result, images, sizes = self.format, self._source, None
        is_changed = self._moves_pixels or (result.size is not None and isinstance(images, ImageBatch))
        if result.size is not None and not torch.compiler.is_compiling() and not is_possible(result.size):
            self.evaluate()  # The planner's error names the cause, which torch's for the output would not.
        if result.size is None and (is_changed or self.is_dense_if_alike):
            sizes = self.evaluate(*self.sides).long()
            if self.is_dense_if_alike and len(sizes) and bool((sizes == sizes[0]).all()):
                result, sizes, is_changed = Format(result.channels, result.dtype, tuple(sizes[0].tolist())), None, True
        application = self._application()
        if is_changed:
            images = application.transform(result, sizes, self._memory_format)
        if self.following is not None and (samples := application.follow()) is not None:
            self.following.arrive(samples)
        return self._marked(images)

    def settle(self) -> Images:
        """Runs the ops so far, and goes on from their result."""
        images, size, sides = self.finish(), self.size, self.sides
        self.restart(images)
        for old, new in zip(sides, self.sides, strict=True):  # A step may hold numbers that it made of the old ones.
            if isinstance(old, Value) and isinstance(new, Value):
                old.op, old.index = new.op, new.index
        self.sides, self.size = sides, size if self.where is not None else self.size
        return images

    def _application(self) -> Application:
        assert self._source is not None
        table = None
        if self.following is not None and "follow" in self.ops.names:
            table = TargetTable.of(self.following.samples, self._source.device)
        return Application(self.ops, self._source, self._keys() if self.ops.draws else None, table)

    def _keys(self) -> torch.Tensor:
        if self.keys is None:  # Not before it is needed: a fixed pipeline leaves torch's generator alone.
            self.keys = fresh_keys(len(self)).unsqueeze(1)
        return self.keys

    def _marked(self, images: Images) -> Images:
        if self.is_bgr and isinstance(images, ImageBatch):
            images._is_bgr = True
        return images

    def _step(self, name: str, chosen: Number, *arguments: Number, other: Number | Operand = 0, shift: int = 0) -> None:
        self.do(name, chosen, other, shift, *arguments)
        self._moves_pixels = True

    def _in_torch(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        images = self.settle()
        if isinstance(images, ImageBatch):
            self._source = ImageBatch(function(images._data.t()[:, None])[:, 0].t(), images._layout, images._frames)
        else:
            self._source = function(images)
            if images.dim() == 4 and self._memory_format is not None:
                self._source = self._source.contiguous(memory_format=self._memory_format)
        self.dtype = self._source.dtype

    def _tell(self, kind: str, chosen: Number, sides: Sides, parameters: Sequence[Number], field: Any = 0) -> None:
        """Comes before each geometric op, for what follows the images in Python."""
        self._check_native("geometric transforms take")
        rotating = self.targets if self.targets is not None and self.targets.traits.has_rotated_boxes else None
        if rotating is not None:
            self.settle()
        self._moves_pixels = True
        if rotating is None and self.follower is None:
            return
        rows = self.evaluate(chosen, *self.sides[::-1], *sides[::-1], *parameters).numpy()
        move = Move(
            kind, rows[:, 0] != 0, rows[:, 1:3].astype(np.int64), rows[:, 3:5].astype(np.int64), rows[:, 5:], field
        )
        if self.follower is not None:
            self.follower(move)
        if rotating is not None:
            from torch_rocal._plan import rotated

            rotating.change(
                lambda each, n: rotated.moved(each, move, n) if move.chosen[n] and is_rotated(each) else each
            )

    def _check_native(self, subject: str) -> None:
        if self.dtype not in NATIVE_DTYPES:
            raise TypeError(f"{subject} uint8, uint16, float16, bfloat16 or float32, not {self.dtype}")

    def _fill(self, fills: Fills) -> tuple[Number, ...]:
        fill = fills.images or (0.0,)
        by_channel = self.by_channel(fill, "fill")
        self.check_levels(fill, "fill")
        return by_channel

    def _mask_fill(self, fills: Fills) -> float:
        if self.targets is None:
            return 0
        if self.targets.mask_dtype is not None and any(fills.masks or ()):
            self.settle()  # The fill may not fit the masks' type before their cast.
        return self.targets.mask_fill(fills.masks)
