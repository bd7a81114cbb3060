"""Turns tensors of any range back into pictures."""

import torch
from PIL import Image

Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # Means and deviations.

IMAGENET: Normalization = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Tried in turn if none is known. Each goes with the value of white after it is undone.
_GUESSES: list[tuple[Normalization, float]] = [
    (((0.0,), (1.0,)), 1),
    (((0.5,), (0.5,)), 1),
    (IMAGENET, 1),
    (((0.0,), (1.0,)), 255),
]
_OUTLIERS = 0.02  # The share of values that noise or erasing may have put out of range.
_SLACK = 0.02  # Of the range.
_VALUES_A_PICTURE = 4096


def to_images(
    rows: list[list[torch.Tensor]], normalization: Normalization | None, *, is_bgr: bool
) -> list[list[Image.Image]]:
    """Takes (C, H, W) tensors. All of one dtype and count of channels are scaled alike."""
    alike: dict[tuple[torch.dtype, int], list[torch.Tensor]] = {}
    for picture in (picture for row in rows for picture in row):
        alike.setdefault((picture.dtype, len(picture)), []).append(picture)
    scales = {kind: _scale(pictures, normalization) for kind, pictures in alike.items()}

    def to_image(picture: torch.Tensor) -> Image.Image:
        offset, factor = scales[picture.dtype, len(picture)]
        levels = (255 * (picture.float() * factor[..., None] + offset[..., None])).nan_to_num().round().clamp(0, 255)
        levels = levels[:3] if len(levels) >= 3 else levels[:1].expand(3, -1, -1)
        return Image.fromarray((levels.flip(0) if is_bgr else levels).byte().permute(1, 2, 0).contiguous().numpy())

    return [list(map(to_image, row)) for row in rows]


def _scale(pictures: list[torch.Tensor], known: Normalization | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The offset and the factor, each a column, that take values to the range from 0 to 1."""
    first = pictures[0]
    if first.dtype == torch.uint8:
        return torch.zeros(1, 1), torch.full((1, 1), 1 / 255)
    flat = [picture.flatten(1) for picture in pictures]
    values = torch.cat([each[:, :: each.shape[1] // _VALUES_A_PICTURE + 1].float() for each in flat], 1)
    values = values.nan_to_num(0, 0, 0)
    if known and not {len(known[0]), len(known[1])} <= {1, len(first)}:
        raise ValueError(f"mean and std have {len(known[0])} and {len(known[1])} values, for {len(first)} channels")
    for (means, deviations), white in [(known, 1), (known, 255)] if known else _GUESSES:
        if len(means) in (1, len(first)):
            offset, factor = (torch.tensor(each)[:, None] / white for each in (means, deviations))
            outside = (values * factor + offset - 0.5).abs() > 0.5 + _SLACK
            # Levels up to 255 would also hold a normalised image, as black.
            is_dark = white == 255 and (values * factor + offset).median() * white < 2 and values.min() < 0
            if outside.float().mean() <= _OUTLIERS and not is_dark:
                return offset, factor
    if known:
        return torch.tensor(known[0])[:, None], torch.tensor(known[1])[:, None]
    ordered = values.flatten().sort().values
    low, high = ordered[[len(ordered) // 1000, -1 - len(ordered) // 1000]]
    factor = 1 / (high - low).clamp(min=1e-12)
    return (-low * factor).view(1, 1), factor.view(1, 1)
