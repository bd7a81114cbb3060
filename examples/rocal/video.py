"""Reads normalised clips from videos, through an iterator of the kind that rocAL's users write themselves.

python examples/rocal/video.py VIDEOS     # A video, a folder of them, a folder of class folders, or a list.
"""

import argparse

import numpy as np
import torch

import torch_rocal.compat.fn as fn
import torch_rocal.compat.types as types
from torch_rocal.compat.pipeline import Pipeline


class ClipIterator:
    """Gives clips of (batch, frames, channels, height, width), and their labels, as NumPy arrays."""

    def __init__(self, pipe: Pipeline) -> None:
        self.pipe = pipe

    def __iter__(self) -> "ClipIterator":
        return self

    def __next__(self) -> tuple[np.ndarray, np.ndarray]:
        if self.pipe.is_empty() or self.pipe.rocal_run() != 0:
            raise StopIteration
        [output] = self.pipe.get_output_tensors()
        clips = np.empty(output.dimensions(), output.dtype())
        output.copy_data(clips)
        return clips, self.pipe.get_image_labels()

    def reset(self) -> None:
        self.pipe.rocal_reset_loaders()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("videos")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    pipe = Pipeline(batch_size=options.batch_size, seed=1, rocal_cpu=not torch.cuda.is_available())
    with pipe:
        clips = fn.readers.video(
            file_root=options.videos, sequence_length=options.frames, step=options.frames, random_shuffle=True
        )
        clips = fn.crop_mirror_normalize(
            clips,
            crop=(options.crop, options.crop),
            mirror=fn.random.coin_flip(probability=0.5),
            mean=[114.75] * 3,
            std=[57.375] * 3,
            output_layout=types.NFCHW,
            output_dtype=types.FLOAT,
        )
        pipe.set_outputs(clips)
    pipe.build()

    batches = ClipIterator(pipe)
    for epoch in range(options.epochs):
        for clips, labels in batches:
            print(f"epoch {epoch}: {list(clips.shape)}, labels {labels.tolist()}, mean {clips.mean():.3f}")
        batches.reset()
    pipe.rocal_release()


if __name__ == "__main__":
    main()
