"""The enumerations whose members `types` names."""

import enum

import torch


class Constant(enum.Enum):
    def __repr__(self) -> str:
        return f"types.{self.name}"

    __str__ = __repr__


class Status(enum.IntEnum):
    """Scripts compare these with 0."""

    OK = 0
    CONTEXT_INVALID = 1
    RUNTIME_ERROR = 2
    UPDATE_PARAMETER_FAILED = 3
    INVALID_PARAMETER_TYPE = 4


class Processor(Constant):
    CPU = "cpu"
    GPU = "gpu"


class DataType(Constant):
    UINT8 = torch.uint8
    INT16 = torch.int16
    FLOAT = torch.float32
    FLOAT16 = torch.float16


class MemoryType(Constant):
    HOST_MEMORY = enum.auto()
    DEVICE_MEMORY = enum.auto()
    PINNED_MEMORY = enum.auto()


class SizePolicy(Constant):
    MAX_SIZE = enum.auto()
    USER_GIVEN_SIZE = enum.auto()
    MOST_FREQUENT_SIZE = enum.auto()
    MAX_SIZE_ORIG = enum.auto()
    USER_GIVEN_SIZE_ORIG = enum.auto()


class Color(Constant):
    RGB = enum.auto()
    BGR = enum.auto()
    GRAY = enum.auto()
    RGB_PLANAR = enum.auto()


class Layout(Constant):
    NONE = enum.auto()
    NHWC = enum.auto()
    NCHW = enum.auto()
    NFHWC = enum.auto()
    NFCHW = enum.auto()
    NHW = enum.auto()
    NDHWC = enum.auto()
    NCDHW = enum.auto()
    NFT = enum.auto()
    NTF = enum.auto()


class DecodeDevice(Constant):
    HARDWARE_DECODE = enum.auto()
    SOFTWARE_DECODE = enum.auto()


class Decoder(Constant):
    DECODER_TJPEG = enum.auto()
    DECODER_OPENCV = enum.auto()
    DECODER_ROCJPEG = enum.auto()
    DECODER_VIDEO_FFMPEG_SW = enum.auto()
    DECODER_VIDEO_ROCDECODE = enum.auto()
    DECODER_AUDIO_GENERIC = enum.auto()


class Scaling(Constant):
    SCALING_MODE_DEFAULT = enum.auto()
    SCALING_MODE_STRETCH = enum.auto()
    SCALING_MODE_NOT_SMALLER = enum.auto()
    SCALING_MODE_NOT_LARGER = enum.auto()
    SCALING_MODE_MIN_MAX = enum.auto()


class Interpolation(Constant):
    """Each value is the resampler's filter."""

    NEAREST_NEIGHBOR_INTERPOLATION = "nearest"
    LINEAR_INTERPOLATION = "plain bilinear"
    CUBIC_INTERPOLATION = "catmull-rom"
    LANCZOS_INTERPOLATION = "lanczos"
    GAUSSIAN_INTERPOLATION = "gaussian"
    TRIANGULAR_INTERPOLATION = "bilinear"


class ExternalMode(Constant):
    EXTSOURCE_FNAME = enum.auto()
    EXTSOURCE_RAW_COMPRESSED = enum.auto()
    EXTSOURCE_RAW_UNCOMPRESSED = enum.auto()


class Border(Constant):
    ZERO = "zero"
    CLAMP = "clamp"
    REFLECT = "reflect"


class ImageBorder(Constant):
    REPLICATE = enum.auto()


class Bitwise(Constant):
    BITWISE_AND = enum.auto()
    BITWISE_OR = enum.auto()
    BITWISE_XOR = enum.auto()
    BITWISE_NOT = enum.auto()


class BoxFormat(Constant):
    OUT_BOX = enum.auto()
    OUT_ANCHORSHAPE = enum.auto()
    OUT_STARTEND = enum.auto()


class Bounds(Constant):
    PAD = enum.auto()
    TRIMTOSHAPE = enum.auto()
    ERROR = enum.auto()


class MelScale(Constant):
    MELSCALE_SLANEY = "slaney"
    MELSCALE_HTK = "htk"


class LastBatch(Constant):
    LAST_BATCH_FILL = enum.auto()
    LAST_BATCH_DROP = enum.auto()
    LAST_BATCH_PARTIAL = enum.auto()


class MissingComponent(Constant):
    """Each value is `WebDataset`'s `on_missing`."""

    MISSING_COMPONENT_ERROR = "raise"
    MISSING_COMPONENT_SKIP = "skip"
    MISSING_COMPONENT_EMPTY = "empty"
