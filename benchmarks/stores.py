"""The same samples in each storage format, written by the tests' independent writers."""

import dataclasses
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch_rocal import readers

TESTS = str(Path(__file__).parents[1] / "tests")


def from_tests(module: str) -> Any:
    if TESTS not in sys.path:
        sys.path.append(TESTS)
    return importlib.import_module(module)


@dataclasses.dataclass(frozen=True)
class Format:
    reader: str
    module: str  # Imported only when asked for, since each needs libraries of its own.
    writer: str

    def write(self, folder: Path, files: Sequence[bytes], labels: Sequence[int], shards: int, **options: Any) -> Any:
        """Returns what to give the reader."""
        folder.mkdir(parents=True, exist_ok=True)
        return getattr(from_tests(self.module), self.writer)(folder, files, labels, shards, **options)

    @property
    def open(self) -> Callable[..., Any]:
        return getattr(readers, self.reader)


FORMATS = {
    "webdataset": Format("WebDataset", "archives", "write_webdataset"),
    "tfrecord": Format("TFRecord", "archives", "write_tfrecord"),
    "recordio": Format("RecordIO", "archives", "write_recordio"),
    "lmdb": Format("CaffeLMDB", "stores", "write_caffe"),
    "parquet": Format("Parquet", "tables", "write_parquet"),
}
# Hugging Face's row groups of images have 100 rows. Without a dictionary, repeated photos are stored again.
WRITING = {"parquet": {"group_rows": 100, "use_dictionary": False}}
