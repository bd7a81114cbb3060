"""The rate of rocAL's ImageNet program on `torch_rocal.compat`, beside the native loader's for the same work."""

from collections.abc import Iterator
from contextlib import closing

import torch

from benchmarks.throughput import make_loader
from benchmarks.trial import BATCH_SIZE, Result, Trial, default_device, in_turns
from examples.rocal import imagenet
from torch_rocal._cli.pipeline import output_dtype, training_transform
from torch_rocal._cli.timing import endless_images
from torch_rocal.compat.plugin.pytorch import ROCALClassificationIterator


def beside_the_loader(trial: Trial) -> Result:
    """Both fill their last batch, as rocAL does by default."""
    device = default_device()
    on_cpu, dtype = device.type == "cpu", output_dtype(device)
    pipe = imagenet.make_pipeline(
        str(trial.workload.root), BATCH_SIZE, training=True, rocal_cpu=on_cpu, fp16=dtype == torch.float16
    )
    ours = ROCALClassificationIterator(pipe, device=device.type)
    with closing(make_loader(trial.workload, training_transform(dtype), device, fill_last=True)) as native:
        own, peer = in_turns([_endless(ours), endless_images(native)], device, trial.seconds, len(ours))
    pipe.rocal_release()
    return own | {"stats": pipe._built().loaders[0].stats(), "peers": {"torch_rocal.DataLoader": peer}}


def _endless(iterator: ROCALClassificationIterator) -> Iterator[torch.Tensor]:
    while True:
        for [images], _ in iterator:
            yield images
        iterator.reset()
