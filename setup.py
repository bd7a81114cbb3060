"""Puts csrc/ inside the wheel, which is pure Python. The metadata is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

SOURCE_SUFFIXES = {".h", ".cpp", ".hip"}


class BuildWithNativeSources(build_py):
    """Copies the top-level csrc/ to torch_rocal/csrc/, where the first use compiles it from."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:  # An editable install finds csrc/ beside the package.
            return
        package = Path(self.build_lib, "torch_rocal")
        shutil.rmtree(package / "csrc", ignore_errors=True)  # A source left by an earlier build would be compiled too.
        for source in sorted(Path("csrc").rglob("*")):
            if source.suffix in SOURCE_SUFFIXES:
                self.mkpath(str(package / source.parent))
                self.copy_file(str(source), str(package / source))


setup(cmdclass={"build_py": BuildWithNativeSources})
