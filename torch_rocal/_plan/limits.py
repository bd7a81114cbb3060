"""The largest image. This imports nothing, since the helpers in `_codecs/helper.py` need it."""

MAX_PIXELS = 178_956_970  # Pillow's own limit, as in csrc/common/base.h.
