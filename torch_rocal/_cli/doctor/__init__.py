"""Reports torch's back end, the GPUs, compilers, codecs and the build, runs each family of kernels against the CPU,
and says what to fix. Send its output with any bug report. The exit status is 1 if it finds a problem.
"""

import argparse
import contextlib
import json

from torch_rocal._cli.arguments import available_device
from torch_rocal._cli.doctor.examination import examine
from torch_rocal._cli.doctor.isolation import Child
from torch_rocal._cli.doctor.report import describe
from torch_rocal._cli.errors import CommandError

SUMMARY = "examine this installation, and say what to fix"

EXAMPLES = """\
examples:
  torch-rocal doctor
  torch-rocal doctor --device cuda:1 --json > doctor.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", type=available_device, help="cpu, cuda or cuda:N (default: the GPU, if there is one)")
    add("--json", action="store_true", help="print the result as JSON")


def run(arguments: argparse.Namespace) -> None:
    with contextlib.closing(Child()) as child:
        result = examine(child.call, arguments.device)
    print(json.dumps(result, indent=2) if arguments.json else describe(result))
    if result["problems"]:
        raise CommandError(f"problems found: {len(result['problems'])}")
