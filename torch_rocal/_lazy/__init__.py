"""Images and targets that stand for a result until a loader, or `decode`, makes it."""

from torch_rocal._lazy.collation import collate
from torch_rocal._lazy.encoded import EncodedClip, EncodedImage, read_image
from torch_rocal._lazy.function import decode
from torch_rocal._lazy.masks import EncodedMask, read_mask

__all__ = ["EncodedClip", "EncodedImage", "EncodedMask", "collate", "decode", "read_image", "read_mask"]
