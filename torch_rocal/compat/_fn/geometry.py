"""Cropping and resizing, alone and with a flip or a normalisation."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_rocal._plan.pending import Pending
from torch_rocal._plan.values import maximum, trunc
from torch_rocal.compat._checks import without_effect
from torch_rocal.compat._enums import Interpolation, Scaling
from torch_rocal.compat._fn import windows
from torch_rocal.compat._fn.sizes import Resizing
from torch_rocal.compat._fn.steps import Apply, Param, cast, image_function
from torch_rocal.compat._fn.warps import flipping
from torch_rocal.compat._graph import ImageNode, Scale, Step
from torch_rocal.transforms._arguments import by_channel, deviations, integer

_DEFAULT, _LINEAR = Scaling.SCALING_MODE_DEFAULT, Interpolation.LINEAR_INTERPOLATION
_FLAT = "images have no depth"


@image_function
def resize(
    node: ImageNode,
    *,
    max_size: int | Sequence[int] = (),
    resize_longer: int = 0,
    resize_shorter: int = 0,
    resize_width: int = 0,
    resize_height: int = 0,
    scaling_mode: Scaling = _DEFAULT,
    interpolation_type: Interpolation = _LINEAR,
    antialias: bool | None = None,
) -> Step:
    """Resizes the images.

    Args:
        antialias: Whether the filter widens when it shrinks an image. By default the triangular, Lanczos and Gaussian
            filters do, and the others do not.
    """
    sizes = resize_width, resize_height, resize_shorter, resize_longer, max_size
    return Resizing(*sizes, scaling_mode, interpolation_type, antialias).step(node)


@image_function
def resize_mirror_normalize(
    node: ImageNode,
    *,
    max_size: int | Sequence[int] = (),
    resize_longer: int = 0,
    resize_shorter: int = 0,
    resize_width: int = 0,
    resize_height: int = 0,
    scaling_mode: Scaling = _DEFAULT,
    interpolation_type: Interpolation = _LINEAR,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    mirror: Param = 1,
) -> Step:
    """Resizes, flips unless `mirror` is 0, and computes `(x - mean) / std`.

    Args:
        mean, std: In levels: one value, or one for each channel.
    """
    sizes = resize_width, resize_height, resize_shorter, resize_longer, max_size
    resizing = Resizing(*sizes, scaling_mode, interpolation_type)
    return resizing.step(node, _in_turn(resizing.apply, flipping(node, mirror), _normalizing(node, mean, std)))


@image_function
def crop_mirror_normalize(
    node: ImageNode,
    *,
    crop: Sequence[int] = (0, 0),
    crop_pos_x: Param = 0.5,
    crop_pos_y: Param = 0.5,
    crop_w: int = 0,
    crop_h: int = 0,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    mirror: Param = 1,
) -> Step:
    """Crops, flips unless `mirror` is 0, and computes `(x - mean) / std`.

    Args:
        crop: The height and the width, in the place of `crop_h` and `crop_w`. A depth before those has no effect.
        crop_pos_x, crop_pos_y: The crop's position, from 0 at the left or top to 1 at the other edge.
        mean, std: In levels: one value, or one for each channel.
    """
    size = windows.crop_size(crop, crop_h, crop_w)
    if not any(size):
        without_effect("there is no crop", crop_pos_x=(crop_pos_x, 0.5), crop_pos_y=(crop_pos_y, 0.5))
    cropping = windows.placed_crop(node, size, crop_pos_x, crop_pos_y, "crop_pos_")
    apply = _in_turn(cropping, flipping(node, mirror), _normalizing(node, mean, std))
    return Step(apply, Scale.USED if any(size) else Scale.IGNORED, lambda: windows.cropped_sides(node, size))


@image_function
def center_crop(
    node: ImageNode, *, crop: Sequence[int] = (0, 0), crop_h: int = 0, crop_w: int = 0, crop_d: int = 1
) -> Step:
    """Crops the middle. A smaller image stays as small.

    Args:
        crop: The height and the width, in the place of `crop_h` and `crop_w`. A depth before those has no effect.
        crop_d: It has no effect, since images have no depth.
    """
    without_effect(_FLAT, crop_d=(crop_d, 1))
    size = windows.crop_size(crop, crop_h, crop_w)
    return Step(windows.placed_crop(node, size, 0.5, 0.5, ""), Scale.USED, lambda: windows.cropped_sides(node, size))


@image_function
def crop(
    node: ImageNode,
    *,
    crop: Sequence[int] = (0, 0),
    crop_pos_x: Param = 0.5,
    crop_pos_y: Param = 0.5,
    crop_pos_z: float = 0.5,
    crop_w: int = 0,
    crop_h: int = 0,
    crop_d: int = 1,
) -> Step:
    """Crops from a position in whole pixels.

    With no size, each side is a random 0.55 to 0.95 of the image's, at a random place.

    Args:
        crop: The height and the width, in the place of `crop_h` and `crop_w`. A depth before those has no effect.
        crop_pos_x, crop_pos_y: The crop's left and top, in pixels. So the default of 0.5 is the top left corner.
        crop_pos_z, crop_d: They have no effect, since images have no depth.
    """
    without_effect(_FLAT, crop_d=(crop_d, 1), crop_pos_z=(int(crop_pos_z), 0))
    size, streams = windows.crop_size(crop, crop_h, crop_w), node.graph.streams
    if not any(size):
        without_effect("a crop with no size is random", crop_pos_x=(crop_pos_x, 0.5), crop_pos_y=(crop_pos_y, 0.5))
        sides, places = streams.parameter(None, "sides", (0.55, 0.95)), streams.parameter(None, "places", (0, 1))

        def at_random(images: Pending) -> None:
            own, shares, starts = images.sides, sides.values(2), places.values(2)
            sizes = [trunc(maximum(own[i] * shares[i], 1)) for i in (0, 1)]
            images.crop([*(trunc((own[i] - sizes[i] + 1) * starts[i]) for i in (0, 1)), *sizes], None)

        return Step(at_random)
    apply = windows.pixel_crop(node, size, {"crop_pos_y": crop_pos_y, "crop_pos_x": crop_pos_x}, 0.5)
    return Step(apply, Scale.USED, lambda: windows.cropped_sides(node, size))


@image_function
def random_crop(
    node: ImageNode,
    *,
    crop_area_factor: Param | Sequence[float] = (0.08, 1),
    crop_aspect_ratio: Param | Sequence[float] = (0.75, 1.333333),
    crop_pox_x: Param = None,
    crop_pox_y: Param = None,
    num_attempts: int = 20,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    ltrb: bool = True,
) -> Step:
    """Crops a random share of the area, with a random aspect ratio.

    Args:
        crop_area_factor, crop_aspect_ratio: The crop's share of the area and its aspect ratio, each a value or a range.
        crop_pox_x, crop_pox_y: The crop's position, from 0 at the left or top to 1 at the other edge. By default it is
            random. The spelling is rocAL's.
        num_attempts: How many sizes are tried. If none fits, the middle of the image is taken.
        all_boxes_above_threshold, allow_no_crop, ltrb: They have no effect. Only `ssd_random_crop` looks at boxes.
    """
    without_effect(
        "random_crop does not look at boxes; ssd_random_crop does",
        all_boxes_above_threshold=(all_boxes_above_threshold, True),
        allow_no_crop=(allow_no_crop, True),
        ltrb=(ltrb, True),
    )
    drifts, tries = (
        {"crop_pox_y": crop_pox_y, "crop_pox_x": crop_pox_x},
        integer(num_attempts, "num_attempts", 1, 10_000),
    )
    return Step(windows.random_window(node, crop_area_factor, crop_aspect_ratio, drifts, tries))


@image_function
def resize_crop(
    node: ImageNode,
    *,
    resize_width: int = 0,
    resize_height: int = 0,
    crop_area_factor: Param = None,
    crop_aspect_ratio: Param = None,
    x_drift: Param = None,
    y_drift: Param = None,
    max_size: int | Sequence[int] = (),
    resize_longer: int = 0,
    resize_shorter: int = 0,
    scaling_mode: Scaling = _DEFAULT,
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Does `random_crop` with five attempts, and then `resize`.

    Args:
        crop_area_factor, crop_aspect_ratio: The crop's share of the area and its aspect ratio, each a value or a range.
        x_drift, y_drift: The crop's position, from 0 at the left or top to 1 at the other edge. By default it is
            random.
    """
    resizing = Resizing(
        resize_width, resize_height, resize_shorter, resize_longer, max_size, scaling_mode, interpolation_type
    )
    drifts = {"y_drift": y_drift, "x_drift": x_drift}
    cropping = windows.random_window(node, crop_area_factor, crop_aspect_ratio, drifts, 5)
    return resizing.step(node, _in_turn(cropping, resizing.apply))


@image_function
def random_resized_crop(
    node: ImageNode,
    *,
    resize_width: int = 0,
    resize_height: int = 0,
    crop_area_factor: Sequence[float] = (0.08, 1.0),
    crop_aspect_ratio: Sequence[float] = (0.75, 1.33333),
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Crops a box that is drawn as by `transforms.RandomResizedCrop`, with 100 tries, and resizes that.

    Args:
        crop_area_factor, crop_aspect_ratio: The ranges of the crop's share of the area and of its aspect ratio.
    """
    resizing = Resizing(resize_width, resize_height, interpolation_type=interpolation_type)
    ranges = {"crop_area_factor": crop_area_factor, "crop_aspect_ratio": crop_aspect_ratio}
    return resizing.step(node, _in_turn(windows.random_box(node, ranges, 100), resizing.apply))


@image_function
def roi_resize(
    node: ImageNode,
    *,
    resize_width: int = 0,
    resize_height: int = 0,
    roi_w: float | None = None,
    roi_h: float | None = None,
    roi_pos_x: Param = None,
    roi_pos_y: Param = None,
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Crops a region, and resizes it.

    Args:
        roi_w, roi_h: The region's size, in pixels.
        roi_pos_x, roi_pos_y: Its left and top, in whole pixels.
    """
    if roi_w is None or roi_h is None or roi_pos_x is None or roi_pos_y is None:
        raise TypeError("roi_resize needs roi_w, roi_h, roi_pos_x and roi_pos_y")
    resizing = Resizing(resize_width, resize_height, interpolation_type=interpolation_type)
    size = windows.crop_size((), int(roi_h), int(roi_w))
    cropping = windows.pixel_crop(node, size, {"roi_pos_y": roi_pos_y, "roi_pos_x": roi_pos_x})
    return resizing.step(node, _in_turn(cropping, resizing.apply), before=Scale.USED)


@image_function
def resize_crop_mirror(
    node: ImageNode,
    *,
    resize_width: int = 0,
    resize_height: int = 0,
    crop_w: int = 0,
    crop_h: int = 0,
    mirror: Param = 1,
    max_size: int | Sequence[int] = (),
    resize_longer: int = 0,
    resize_shorter: int = 0,
    scaling_mode: Scaling = _DEFAULT,
    interpolation_type: Interpolation = _LINEAR,
) -> Step:
    """Crops the top left corner, resizes that, and flips it unless `mirror` is 0."""
    cropping = windows.placed_crop(node, windows.crop_size((), crop_h, crop_w), 0, 0, "")
    resizing = Resizing(
        resize_width, resize_height, resize_shorter, resize_longer, max_size, scaling_mode, interpolation_type
    )
    return resizing.step(node, _in_turn(cropping, resizing.apply, flipping(node, mirror)), before=Scale.USED)


def _in_turn(*parts: Apply) -> Apply:
    def apply(images: Pending) -> None:
        for part in parts:
            part(images)

    return apply


def _normalizing(node: ImageNode, mean: Any, std: Any) -> Apply:
    given = by_channel(mean, "mean"), deviations(std)
    means, stds = (values[:1] if len(set(values)) == 1 else values for values in given)
    for name, values in (("mean", means), ("std", stds)):
        if len(values) not in (1, node.channels):
            raise ValueError(f"{name} has {len(values)} values, but the images have {node.channels} channels")
    if (means, stds) == ((0,), (1,)):
        return lambda images: None
    node.graph.normalizes = True

    def apply(images: Pending) -> None:
        cast(images, torch.float32)
        images.normalize(means, stds)

    return apply
