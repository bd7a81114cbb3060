"""Installs this checkout into a virtual environment, keeping the torch that the running Python has.

PyPI's torch is a CUDA build, so letting pip choose would swap a ROCm or CPU torch for the wrong one.
"""

import argparse
import importlib.util
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def evaluate(python: Path, code: str) -> str | None:
    """Returns what `code` prints, or None if it fails."""
    result = subprocess.run([python, "-c", code], capture_output=True, text=True)
    return result.stdout.strip() if result.returncode == 0 else None


def share_packages(python: Path) -> None:
    """Lets `python` import this interpreter's packages, after its own.

    `--system-site-packages` would not do: from inside a virtual environment it exposes the base Python's instead.
    """
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.insert(0, site.getusersitepackages())
    packages = subprocess.check_output([python, "-c", "import site; print(site.getsitepackages()[0])"], text=True)
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in folders if Path(folder).is_dir()]
    Path(packages.strip(), "outer_environment.pth").write_text("".join(lines))


def install(python: Path, extra: str | None) -> None:
    torch_version = evaluate(python, "from importlib.metadata import version; print(version('torch'))")
    target = f"{CHECKOUT}[{extra}]" if extra else str(CHECKOUT)
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text(f"torch=={torch_version}\n" if torch_version else "")
        print(f"Keeping torch {torch_version}." if torch_version else "No torch found: installing one.", flush=True)
        result = subprocess.run([python, "-m", "pip", "install", "--constraint", constraints, "--editable", target])
    if result.returncode != 0:
        kept = f" torch was held at {torch_version}; if that is the conflict, upgrade it." if torch_version else ""
        sys.exit(f"pip failed: see its message above.{kept}")
    if extra and "test" in extra.split(",") and evaluate(python, "import torchvision") is None:
        sys.exit(
            "The tests need torchvision, and the installed one does not load with this torch. Install the matching "
            "build from where torch came from, then try again:\n"
            f"  {python} -m pip install --force-reinstall --no-deps --index-url INDEX torchvision==VERSION"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the environment; made if it does not exist")
    parser.add_argument("--extra", help="optional-dependencies groups of pyproject.toml, separated by commas")
    arguments = parser.parse_args()

    python = arguments.folder / "bin" / "python"
    if not python.exists():
        venv.create(arguments.folder, symlinks=True, with_pip=True)
        if importlib.util.find_spec("torch"):
            share_packages(python)
    install(python, arguments.extra)


if __name__ == "__main__":
    main()
