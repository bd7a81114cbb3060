"""Gathers what encoded images are made from: files, arrays, or frames of videos."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from torch_rocal._codecs.codec import Samples
from torch_rocal._codecs.inputs import gather
from torch_rocal._codecs.raw import Raw, form_of, gather_raw
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._lazy.frames import Frames


def source_kind(image: EncodedImage) -> Hashable:
    """What those share that one codec decodes together."""
    return image._source.length if isinstance(image._source, Frames) else form_of(image._source)


def samples_of(images: Sequence[EncodedImage], names: Sequence[str]) -> Samples:
    """Takes at least one, and all of one kind."""
    sources: list[Any] = [image._source for image in images]
    if isinstance(sources[0], Frames):
        return sources[0].gather(sources, names)
    if isinstance(sources[0], Raw):
        return gather_raw(sources, names)
    return gather(sources, names, np.array([image._upright for image in images], bool))
