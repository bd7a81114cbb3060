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
    """Draws a grid of samples with their labels, boxes, masks and keypoints.

    A sample with several views takes a row. So does a clip, of which up to eight evenly spaced frames are shown. Boxes,
    masks and keypoints may be `tv_tensors`, or plain tensors under the keys "boxes" (XYXY), "masks" and "keypoints". In
    a map of labels, 0 and 255 stay unpainted. Captions use Pillow's built-in font, which has only Latin letters.

    Args:
        source: A batch in any nesting, or a dataset or a loader of which random samples are loaded. A loader's
            `collate_fn` and `batch_transform` run, so MixUp shows, with its weights. Its sampler is not used, and its
            epoch and state stay as they are.
        count: The most samples to show.
        seed: Chooses the samples of a dataset or a loader, and their random values. By default it is 0.
        classes: The name of each label. By default they are the dataset's.
        mean, std: The normalisation to undo. By default it is that of the dataset's `Normalize`. Failing that, floats
            are taken for the first of these that fits: 0 to 1, -1 to 1, ImageNet's normalisation, or 0 to 255. Any
            other range is stretched.
        size: The length of each picture's longer side, in pixels.

    Returns:
        A Pillow image, which a notebook shows.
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
