"""Trains a small speech recogniser with CTC, on a CSV file of `path,transcript` rows."""

import argparse
from pathlib import Path

import torch

import torch_rocal
from torch_rocal import audio, readers

MELS, WIDTH, STRIDE = 80, 256, 2


def make_model(letter_count: int) -> torch.nn.Module:
    """Gives scores for every second frame. Number 0 is CTC's blank."""
    layers = [torch.nn.Conv1d(MELS, WIDTH, 5, STRIDE, padding=2), torch.nn.GELU()]
    for _ in range(3):
        layers += [torch.nn.Conv1d(WIDTH, WIDTH, 5, padding=2), torch.nn.GELU()]
    return torch.nn.Sequential(*layers, torch.nn.Conv1d(WIDTH, 1 + letter_count, 1), torch.nn.LogSoftmax(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list", type=Path, help="the CSV file; the sounds may have any rates and channels")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    features = audio.Compose(
        [
            audio.Downmix(),
            audio.Resample(16000),
            audio.RandomSpeed((0.9, 1.1)),
            audio.GaussianNoise(snr=(15, 40), p=0.5),
            audio.Spectrogram(400, hop_length=160),
            audio.MelFilterBank(MELS),
            audio.ToDecibels(top_db=80),
            audio.Normalize(),
            audio.SpecAugment(time_share=0.1),
        ]
    )
    dataset = readers.Audio(args.list, features, transcripts=True)
    loader = torch_rocal.DataLoader(dataset, args.batch_size, shuffle=True)
    alphabet = sorted({letter for text in dataset.targets for letter in text})
    numbers = {letter: number for number, letter in enumerate(alphabet, 1)}
    model = make_model(len(alphabet)).to(loader.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for epoch in range(args.epochs):
        for sounds, texts in loader:  # sounds.data is (N, 1, MELS, frames), on the device.
            scores = model(sounds.data[:, 0]).permute(2, 0, 1)
            letters = torch.tensor([numbers[letter] for letter in "".join(texts)], dtype=torch.long)
            frames, counts = (sounds.lengths + STRIDE - 1) // STRIDE, torch.tensor([len(text) for text in texts])
            loss = torch.nn.functional.ctc_loss(scores, letters.to(loader.device), frames, counts, zero_infinity=True)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: last batch {tuple(sounds.data.shape)}, loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
