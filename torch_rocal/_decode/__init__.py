"""From encoded bytes to pixels on a device."""

from torch_rocal._decode.collation import collate
from torch_rocal._decode.encoded import EncodedImage, read_image
from torch_rocal._decode.errors import DecodeError
from torch_rocal._decode.function import decode

__all__ = ["DecodeError", "EncodedImage", "collate", "decode", "read_image"]
