"""Puts csrc/ inside the wheel, and any libraries that `make wheel` has compiled. The metadata is in pyproject.toml."""

import os
import shutil
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

SOURCE_SUFFIXES = {".h", ".cpp", ".hip"}
LIBRARIES = os.environ.get("TORCH_ROCAL_WHEEL_LIBRARIES")  # A folder. Without it the wheel is pure Python.


class BuildWithNativeCode(build_py):
    """Copies the top-level csrc/ to torch_rocal/csrc/, where the first use compiles it from."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:  # An editable install finds csrc/ beside the package.
            return
        package = Path(self.build_lib, "torch_rocal")
        for folder in ("csrc", "lib"):  # What an earlier build has left would be used too.
            shutil.rmtree(package / folder, ignore_errors=True)
        for source in sorted(Path("csrc").rglob("*")):
            if source.suffix in SOURCE_SUFFIXES:
                self.mkpath(str(package / source.parent))
                self.copy_file(str(source), str(package / source))
        if LIBRARIES:
            self.copy_tree(LIBRARIES, str(package / "lib"))


class DistributionWithLibraries(Distribution):
    def has_ext_modules(self) -> bool:
        return bool(LIBRARIES)


class WheelForAnyPython(bdist_wheel):
    """The libraries are loaded with ctypes, and call nothing of Python's."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(distclass=DistributionWithLibraries, cmdclass={"build_py": BuildWithNativeCode, "bdist_wheel": WheelForAnyPython})
