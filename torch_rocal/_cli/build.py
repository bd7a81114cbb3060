"""Compiles the native libraries now rather than on first use, and prints their paths.
Those of a wheel are taken instead where they fit.
"""

import argparse

from torch_rocal._ops.build import build_all

SUMMARY = "compile the native libraries ahead of their first use"

EXAMPLES = """\
examples:
  torch-rocal build                                  for this machine
  PYTORCH_ROCM_ARCH=gfx942 torch-rocal build --gpu   for an AMD GPU that is not present, as in a Dockerfile
  TORCH_CUDA_ARCH_LIST=9.0 torch-rocal build --gpu   the same for an NVIDIA GPU
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        action=argparse.BooleanOptionalAction,
        help="build the GPU library too, or leave it out (default: build it if a GPU is present)",
    )
    parser.add_argument("--verbose", action="store_true", help="show the compiler's commands and output")


def run(arguments: argparse.Namespace) -> None:
    for library in build_all(gpu=arguments.gpu, verbose=arguments.verbose):
        print(library)
