"""The public function. What draws is imported only when it is called."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image
from torch.utils.data import DataLoader, Dataset


def preview(
    source: Any,
    *,
    count: int = 16,
    seed: int | None = None,
    classes: Sequence[str] | Mapping[int, str] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    size: int = 224,
) -> Image.Image:
    """A contact sheet of samples, with their labels, boxes, masks and keypoints. A notebook shows it.

    A sample with several views, or a clip, takes a row.

    Args:
        source: A batch, in any nesting. Or a dataset or a loader, of which random samples are loaded; a loader's own
            epoch and state stay as they are.
        count: The most samples to show.
        seed: Chooses the samples of a dataset or a loader, and their draws. By default it is 0.
        classes: The name of each label. By default those of the dataset.
        mean: With `std`, the normalisation to undo. By default that of the dataset's `Normalize`, and failing that a
            guess from the range of the values.
        size: Of each picture's longer side, in pixels.
    """
    from torch_rocal._preview import colors, sheet, sources
    from torch_rocal._preview.samples import split_batch

    if operator.index(count) < 1 or operator.index(size) < sheet.SMALLEST_SIZE:
        raise ValueError(f"count must be positive and size at least {sheet.SMALLEST_SIZE}, not {count} and {size}")
    if (mean is None) != (std is None):
        raise ValueError("mean and std must be given together")
    normalization = None if mean is None or std is None else (tuple(map(float, mean)), tuple(map(float, std)))
    is_bgr = False
    if isinstance(source, Dataset | DataLoader):
        classes = sources.find_classes(source) if classes is None else classes
        normalization = normalization or sources.find_normalization(source)
        is_bgr = getattr(source, "mode", None) == "BGR" and isinstance(source, DataLoader)
        source = sources.load_batch(source, count, seed or 0)
    elif seed is not None:
        raise TypeError("seed chooses the samples of a dataset or a loader, but this is a batch")
    samples = split_batch(source, count)
    pictures = colors.to_images([sample.pictures for sample in samples], normalization, is_bgr=is_bgr)
    names = dict(classes) if isinstance(classes, Mapping) else dict(enumerate(() if classes is None else classes))
    return sheet.draw(samples, pictures, names, size)
