"""The libraries that only some formats need."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, which the package's extra of that name installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:  # It is there, and lacks something itself.
            raise
        message = f"this reader needs the {package} package; install it with: pip install 'torch-rocal[{extra}]'"
        raise ModuleNotFoundError(message, name=package) from None
