"""From encoded bytes to pixels on a device."""

from torch_rocal._decode.errors import DecodeError
from torch_rocal._decode.function import decode

__all__ = ["DecodeError", "decode"]
