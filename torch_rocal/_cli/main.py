"""Parses the command line, runs a command, and turns its failure into a message and an exit status."""

import argparse
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from tqdm import tqdm

from torch_rocal._cli import bench, build, check, doctor, gemm_sizes, preview
from torch_rocal._cli.errors import CommandError
from torch_rocal._ops.build import BuildError

COMMANDS = {
    "bench": bench,
    "build": build,
    "doctor": doctor,
    "check": check,
    "preview": preview,
    "gemm-sizes": gemm_sizes,
}

EXAMPLES = """\
examples:
  torch-rocal doctor
  torch-rocal bench ~/imagenet/train
  torch-rocal check ~/imagenet/train
  torch-rocal preview ~/imagenet/train -o grid.png
  torch-rocal bench --help
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-rocal",
        description="Image, video and audio loading for PyTorch, with JPEG decoding and augmentation on the GPU.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=module.__doc__,
            epilog=module.EXAMPLES,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return run(make_parser().parse_args(argv))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at its exit.
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def run(arguments: argparse.Namespace) -> int:
    def say(kind: str, message: object) -> None:
        tqdm.write(f"torch-rocal {arguments.command}: {kind}: {message}", file=sys.stderr)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may be in any encoding.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *where, **more: say("warning", message)
        try:
            COMMANDS[arguments.command].run(arguments)
        except BrokenPipeError:
            raise
        except (CommandError, BuildError, gemm_sizes.LogError, OSError) as error:
            sys.stdout.flush()
            say("error", error)
            return 1
    return 0
