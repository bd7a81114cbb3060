"""Makes RNN-T's training features from sound files, with rocAL's audio functions.

python examples/rocal/speech.py FOLDER LIST     # LIST has a line of `path number` for each file in FOLDER.
"""

import argparse
import math

import torch

import torch_rocal.compat.fn as fn
import torch_rocal.compat.types as types
from torch_rocal.compat.pipeline import pipeline_def
from torch_rocal.compat.plugin.pytorch import ROCALAudioIterator

RATE, MOST_SECONDS, DITHER = 16000, 35, 1e-5


@pipeline_def(seed=1)
def speech_pipeline(folder: str, file_list: str) -> object:
    files, _ = fn.readers.file(file_root=folder, file_list=file_list)
    sounds = fn.decoders.audio(
        files,
        file_root=folder,
        file_list_path=file_list,
        downmix=True,
        random_shuffle=True,
        last_batch_policy=types.LAST_BATCH_PARTIAL,
    )
    rates = fn.random.uniform(sounds, range=[0.85, 1.15]) * RATE  # Played at RATE, each is then faster or slower.
    sounds = fn.resample(sounds, resample_rate=rates, resample_hint=1.15 * RATE * MOST_SECONDS)
    start, length = fn.nonsilent_region(sounds, cutoff_db=-60)
    sounds = fn.slice(sounds, anchor=[start], shape=[length])
    sounds = fn.preemphasis_filter(sounds + fn.random.normal(sounds) * DITHER)
    powers = fn.spectrogram(sounds, nfft=512, window_length=320, window_step=160)
    bands = fn.mel_filter_bank(powers, nfilter=80, sample_rate=RATE)
    logarithms = fn.to_decibels(bands, multiplier=math.log(10), reference=1.0, cutoff_db=math.log(1e-20))
    return fn.normalize(logarithms, axes=[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("file_list")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    on_cpu = not torch.cuda.is_available()
    pipe = speech_pipeline(options.folder, options.file_list, batch_size=options.batch_size, rocal_cpu=on_cpu)
    pipe.build()
    batches = ROCALAudioIterator(pipe, auto_reset=True, device="cpu" if on_cpu else "cuda")
    for epoch in range(options.epochs):
        for [features], labels, sizes in batches:
            print(f"epoch {epoch}: {list(features.shape)}; labels {labels.tolist()}, frames {sizes[:, 1].tolist()}")


if __name__ == "__main__":
    main()
