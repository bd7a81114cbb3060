import os
import subprocess
import sys

import pytest
from pictures import jpeg, write_folder

TIMEOUT = 600  # The first run may have to build the extension.
NO_GPUS = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TORCH_ROCAL_DEVICE_ID": "",
    "TORCH_ROCAL_PCI_BUS_ID": "",
}
# Torchrun, with ranks that are forked from it once it has made the slow imports. Each still has a seed of its own.
FORKING_TORCHRUN = """
import gc, importlib, os, sys
gc.disable()
import numpy, torch, torch.distributed.run as torchrun
for name in sys.argv[1].split(","):
    importlib.import_module(name)
gc.freeze()
gc.enable()
launcher = os.getpid()
os.register_at_fork(after_in_child=lambda: os.getppid() == launcher and (torch.seed(), numpy.random.seed()))
torchrun.main(["--run-path", "--start-method=fork", *sys.argv[2:]])
"""


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """24 files in `train` and 9 in `val`. Each is a class of its own, so that a label tells the file."""
    root = tmp_path_factory.mktemp("folders")
    write_folder(root / "train", [jpeg(40 + number, 56, number) for number in range(24)])
    write_folder(root / "val", [jpeg(48, 40 + number, number) for number in range(9)])
    return root


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Runs a script and returns what it prints. With `ranks`, it runs under torchrun, on the CPU.

    Ranks that are given modules to `share` start much sooner, but skip the interpreter's shutdown.
    """

    def launch(script, *arguments, ranks=None, share=()):
        command, environment = [sys.executable], os.environ | {"OMP_NUM_THREADS": "1"}
        if ranks:
            command += ["-c", FORKING_TORCHRUN, ",".join(share)] if share else ["-m", "torch.distributed.run"]
            command += [f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
            command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=true"]
            environment |= NO_GPUS | {"GLOO_SOCKET_IFNAME": "lo"}
        process = subprocess.Popen(
            [*command, script, *map(str, arguments)],
            cwd=tmp_path_factory.mktemp("launch"),
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        try:
            printed = process.communicate(timeout=TIMEOUT)[0]
        finally:
            process.terminate()  # Unlike a kill, this lets torchrun stop its ranks.
        assert process.returncode == 0, printed
        return printed

    return launch
