"""What all audio transforms share: taking a batch or one sound, and running one after another."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch._compile import _disable_dynamo

from torch_rocal._plan.random import Draws
from torch_rocal.audio._batch import AudioBatch
from torch_rocal.audio._limits import SoundError
from torch_rocal.audio._padding import cleared
from torch_rocal.transforms._base import Transform as ImageTransform

Step = Callable[[AudioBatch], AudioBatch]
Sounds = TypeVar("Sounds", AudioBatch, torch.Tensor)

WAVEFORMS, SPECTROGRAMS = 3, 4  # The dimensions of their batches.
_HINTS = {
    WAVEFORMS: "takes waveforms, not spectrograms; a plain tensor is one sound, so give a batch as AudioBatch(tensor)",
    SPECTROGRAMS: "takes spectrograms, not waveforms; put a Spectrogram before it. As a tensor, one is (C, F, T)",
}


class AudioTransform(torch.nn.Module):
    _takes: int | None = None  # If only one of the two kinds.

    @_disable_dynamo  # Shapes follow from the lengths, so a compiled graph would serve one batch.
    def forward(self, sounds: Sounds, sample_rate: int | None = None) -> Sounds:
        """Transforms a batch of sounds, or one sound.

        Args:
            sounds: An `AudioBatch`, or one sound as a tensor of (T), (C, T) or (C, F, T).
            sample_rate: The rate of a tensor, in Hz. An `AudioBatch` has its own rates, and refuses this.

        Returns:
            An `AudioBatch` or a tensor, whichever was given.
        """
        if isinstance(sounds, AudioBatch):
            if sample_rate is not None:
                raise ValueError("an AudioBatch has its own sample_rates, so sample_rate must not be given")
            return run(self._steps(), cleared(sounds), Draws(len(sounds)), first=self)
        if not isinstance(sounds, torch.Tensor):
            raise TypeError(f"{type(self).__name__} takes an AudioBatch or a tensor, not {type(sounds).__name__}")
        if not 1 <= sounds.dim() <= 3:
            raise ValueError(
                f"a plain tensor is one sound, (T), (C, T) or (C, F, T), not {tuple(sounds.shape)}; "
                "give a batch as AudioBatch(tensor)"
            )
        batch = AudioBatch(torch.atleast_2d(sounds)[None], sample_rates=0 if sample_rate is None else sample_rate)
        result = run(self._steps(), batch, Draws(1), first=self)[0]
        return result[0] if sounds.dim() == 1 and result.shape[:-1] == (1,) else result

    def _transform(self, sounds: AudioBatch, random: Draws) -> AudioBatch:
        """The data is float32 and must not be changed. Its padding is zero, and so must that of the result be."""
        raise NotImplementedError

    def _steps(self) -> list[Step]:
        return [self]

    def __setattr__(self, name: str, value: Any) -> None:
        """An attribute that is assigned later is checked, and brought to one form, as the constructor would."""
        if name in vars(self) and type(self).__module__.startswith("torch_rocal.") and name in self._arguments():
            value = getattr(type(self)(**self._arguments() | {name: value}), name)
        super().__setattr__(name, value)

    def _arguments(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in inspect.signature(type(self)).parameters if name in vars(self)}

    def extra_repr(self) -> str:
        shown = {name: "..." if torch.is_tensor(each) else repr(each) for name, each in self._arguments().items()}
        return ", ".join(f"{name}={text}" for name, text in shown.items())


class Compose(AudioTransform):
    """Applies audio transforms in turn.

    A step of your own takes an `AudioBatch` and returns one with as many sounds. Its padding is set to zero afterwards.
    It must pass on the lengths, rates and channels, as this one does:

    ```python
    from torch_rocal.audio import AudioBatch, Compose


    def louder(sounds):
        return AudioBatch(sounds.data * 2, sounds.lengths, sounds.sample_rates, sounds.channels)


    loader = torch_rocal.DataLoader(readers.Audio("speech", Compose([louder])), batch_size=2)
    ```

    Args:
        transforms: The steps, at least one.

    Raises:
        TypeError: If a step is an image transform or one of torchaudio's, since those cannot take an `AudioBatch`.
    """

    def __init__(self, transforms: Sequence[Step] | torch.nn.ModuleList) -> None:
        super().__init__()
        if not isinstance(transforms, Sequence | torch.nn.ModuleList) or not all(map(callable, transforms)):
            raise TypeError(f"transforms must be a sequence of callables, not {transforms!r}")
        if not transforms:
            raise ValueError("transforms must not be empty")
        self.transforms: list[Step] = list(transforms)
        for number, step in enumerate(self.transforms):
            if isinstance(step, torch.nn.Module):
                self.add_module(str(number), step)  # So that `to` and `eval` reach it.
        self._steps()

    def _steps(self) -> list[Step]:
        return [each for step in self.transforms for each in steps_of(step)]

    def __repr__(self) -> str:
        steps = "".join("    " + repr(step).replace("\n", "\n    ") + ",\n" for step in self.transforms)
        return f"{type(self).__name__}([\n{steps}])"


def steps_of(transform: Any) -> Iterator[Step]:
    """Opens containers, so that the steps in them draw from the loader's keys."""
    if isinstance(transform, type):
        raise TypeError(f"{transform.__name__} is a class; write {transform.__name__}() to make a transform")
    if isinstance(transform, ImageTransform) or type(transform).__module__.startswith(("torchvision.", "torchaudio.")):
        kind = f"{type(transform).__module__.partition('._')[0]}.{type(transform).__name__}"
        raise TypeError(f"{kind} cannot take an AudioBatch; use the transforms and the Compose of torch_rocal.audio")
    if _is_plain(transform):
        yield from transform._steps()
    elif type(transform) is torch.nn.Sequential and not _has_hooks(transform):
        for step in transform:
            yield from steps_of(step)
    else:
        yield transform


def run(steps: Sequence[Step], sounds: AudioBatch, random: Draws, first: object = None) -> AudioBatch:
    """`first` is the transform whose call this is."""
    with torch.autocast(sounds.device.type, enabled=False):
        for step in steps:
            if isinstance(step, AudioTransform) and (step is first or _is_plain(step)):
                if step._takes is not None and step._takes != sounds.data.dim():
                    raise ValueError(f"{type(step).__name__} {_HINTS[step._takes]}")
                result = step._transform(sounds._with(sounds.data.float()), random)
            elif isinstance(result := step(sounds), AudioBatch) and len(result) == len(sounds):
                result = cleared(_checked(result, step))
            else:
                kind = f"{len(result)} sounds" if isinstance(result, AudioBatch) else f"a {type(result).__name__}"
                raise TypeError(f"the step {step!r} must return an AudioBatch of {len(sounds)} sounds, not {kind}")
            sounds = result
    return sounds._with(sounds.data.contiguous())


def known_rates(sounds: AudioBatch, step: AudioTransform) -> NDArray[np.int64]:
    rates = sounds.sample_rates.numpy()
    if not rates.all():
        fix = "give sample_rate with a tensor, or sample_rates to AudioBatch"
        raise SoundError(int(rates.argmin()), f"has no sample rate, which {type(step).__name__} needs; {fix}")
    return rates


def draw(random: Draws, count: int) -> NDArray[np.float64]:
    """A row for each sound, in [0, 1)."""
    return random.uniform(count).numpy()


def _checked(sounds: AudioBatch, step: Step) -> AudioBatch:
    """A user's step may have assigned to one attribute and forgotten the others."""
    try:
        return AudioBatch(sounds.data, sounds.lengths, sounds.sample_rates, sounds.channels)
    except (TypeError, ValueError) as error:
        raise type(error)(f"in the AudioBatch that the step {step!r} returned, {error}") from None


def _has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _is_plain(step: object) -> bool:
    """Whether it is ours, and calling it would do no more than its steps."""
    return isinstance(step, AudioTransform) and type(step).forward is AudioTransform.forward and not _has_hooks(step)
