"""Images with a mask each, in two folders."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torch_rocal._codecs.inputs import Inputs
from torch_rocal._io import files
from torch_rocal._io.urls import shown_all
from torch_rocal._lazy.encoded import EncodedImage
from torch_rocal._lazy.masks import mask_in_a_file, read_mask
from torch_rocal._plan.objects import MaskColumn
from torch_rocal.readers._base import Stored
from torch_rocal.readers._cache import Arrays, Scan, cached
from torch_rocal.readers._extras import require
from torch_rocal.readers._image_folder import EXTENSIONS, files_under
from torch_rocal.readers._list_parser import text_encoding
from torch_rocal.readers._pairing import pair
from torch_rocal.readers._paths import PathLike, Paths, absolute, pack


class Segmentation(Stored):
    """Reads images from one folder and their masks from another, as in VOC, ADE20K and Cityscapes.

    It pairs the files by name, and needs torchvision. A sample is an image and a `tv_tensors.Mask` of (H, W), as
    `torch_rocal.read_mask` gives it. The mask has the values that its file stores, which are palette indices or grey
    levels.

    Args:
        images: The folder of images. Its subfolders are searched too.
        masks: The folder of masks. With a `mask_suffix` it may be the same folder.
        transform: A transform that is called with each image and its mask.
        mask_suffix: How the names of the masks end, such as "_gtFine_labelIds". It is needed only if an image has
            several masks, or if images and masks share a folder.
        names: The samples to take, in that order. It is a list of the images' names, with or without their extensions,
            or a text file with one name on each line, as in VOC's `ImageSets`. By default all are taken.

    Raises:
        FileNotFoundError: If an image has no mask, or if `names` is None and a mask has no image. The message names the
            file.
    """

    _has_spatial_targets = True
    _works_by_sample = "Segmentation has a transform that needs each sample by itself"

    def __init__(
        self,
        images: PathLike,
        masks: PathLike,
        transform: Callable[..., Any] | None = None,
        *,
        mask_suffix: str | None = None,
        names: PathLike | Sequence[str] | None = None,
    ) -> None:
        require("torchvision", "coco")
        self.images, self.masks, self.transform = images, masks, transform
        folders = [absolute(images), absolute(masks)]
        chosen = _lines_of(absolute(names)) if isinstance(names, str | os.PathLike) else names
        chosen = None if chosen is None else list(chosen)

        def make(scan: Scan) -> Arrays:
            found = [files_under(folder, EXTENSIONS, scan) for folder in folders]
            pairs = pair(folders[0], folders[1], found[0], found[1], mask_suffix, chosen)
            return {"images": pack(image for image, _ in pairs), "masks": pack(mask for _, mask in pairs)}

        index = cached("segmentation", folders, (mask_suffix, chosen), make)
        self._images, self._masks = Paths(index["images"]), Paths(index["masks"])

    def __repr__(self) -> str:
        return f"Segmentation({shown_all(self.images)!r}, {shown_all(self.masks)!r}: {len(self)} pairs)"

    def _count(self) -> int:
        return len(self._images)

    def _identity(self, index: int) -> str:
        return f"{os.path.basename(self._images[index])} {os.path.basename(self._masks[index])}"

    def _sample(self, index: int) -> Any:
        path, transform = self._images[index], self._own_transform()
        sample = EncodedImage(path, path), read_mask(self._masks[index])
        return sample if transform is None else transform(*sample)

    def _object_reading(self) -> Callable[[NDArray[np.int64]], tuple[Inputs, MaskColumn]] | None:
        transform, form = self._own_transform(), mask_in_a_file(True)
        if type(self)._sample is not Segmentation._sample or (transform and transform._views):
            return None
        return lambda indices: (self._images.inputs(indices), MaskColumn(self._masks.inputs(indices), form))


def _lines_of(file: str) -> list[str]:
    with files.open(file, encoding=text_encoding(file, None), errors="surrogateescape") as text:
        return [name for line in text if (name := line.strip(" \t\r\n\ufeff\xa0"))]
