"""The libraries that only some formats need."""

import importlib
import shlex
from types import ModuleType

from torch_rocal._io import client

# As in pyproject.toml. Advice names these, since no index has torch_rocal itself.
REQUIREMENTS = {
    "audio": ["soundfile>=0.12", "av>=16"],
    "coco": ["pycocotools>=2.0.7", "pyyaml", "torchvision>=0.23"],
    "lmdb": ["lmdb>=1.4"],
    "parquet": ["pyarrow>=16"],
    "stores": client.REQUIREMENTS,
    "video": ["av>=16,<20"],
}


def install_command(extra: str) -> str:
    return shlex.join(["pip", "install", *REQUIREMENTS[extra]])


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, which the package's extra of that name installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:  # It is there, and lacks something itself.
            raise
        message = f"this reader needs the {package} package, of the [{extra}] extra: {install_command(extra)}"
        raise ModuleNotFoundError(message, name=package) from None
