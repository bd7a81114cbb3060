"""Datasets that index stored samples, for `torch_rocal.DataLoader` to read."""

from torch_rocal.readers._audio import Audio
from torch_rocal.readers._caffe import Caffe2LMDB, CaffeLMDB
from torch_rocal.readers._cifar import Cifar10
from torch_rocal.readers._coco import Coco
from torch_rocal.readers._external import External
from torch_rocal.readers._file_list import FileList
from torch_rocal.readers._frame_sequence import FrameSequence
from torch_rocal.readers._image_folder import ImageFolder
from torch_rocal.readers._numpy import Numpy
from torch_rocal.readers._parquet import Parquet
from torch_rocal.readers._recordio import RecordIO
from torch_rocal.readers._segmentation import Segmentation
from torch_rocal.readers._tfrecord import TFRecord
from torch_rocal.readers._video import Video
from torch_rocal.readers._webdataset import WebDataset
from torch_rocal.readers._yolo import Yolo

__all__ = [
    "Audio",
    "Caffe2LMDB",
    "CaffeLMDB",
    "Cifar10",
    "Coco",
    "External",
    "FileList",
    "FrameSequence",
    "ImageFolder",
    "Numpy",
    "Parquet",
    "RecordIO",
    "Segmentation",
    "TFRecord",
    "Video",
    "WebDataset",
    "Yolo",
]
