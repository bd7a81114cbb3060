"""Parses the command line, runs a command, and turns its failure into a message and an exit status."""

import argparse
import signal
import sys
from collections.abc import Sequence

from torch_rocal import DecodeError
from torch_rocal._cli import bench, build
from torch_rocal._cli.errors import CommandError
from torch_rocal._ops.build import BuildError

COMMANDS = {"bench": bench, "build": build}

EXAMPLES = """\
examples:
  torch-rocal bench ~/imagenet/train
  torch-rocal build
  torch-rocal bench --help
"""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torch-rocal",
        description="Image loading for PyTorch, with decoding and augmentation on the GPU.",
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
    arguments = make_parser().parse_args(argv)
    try:
        COMMANDS[arguments.command].run(arguments)
    except (CommandError, BuildError, DecodeError, OSError) as error:
        print(f"torch-rocal {arguments.command}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
