"""What a job is to make: groups of samples, and the transforms that give each a column of the batch."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from torch_rocal._codecs.codec import Numbers, Samples
from torch_rocal._plan.objects import Columnar
from torch_rocal._plan.pending import Pending
from torch_rocal._plan.random import Random
from torch_rocal._plan.recipes import Recipes
from torch_rocal._targets.values import Target


class Applicable(Protocol):
    def _apply_to(self, images: Pending, random: Random) -> None: ...

    def _label_getters(self) -> list[Callable[[Any], Any]]: ...

    def _inexact_steps(self) -> list[str]: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Passed:
    """The targets that one call of a transform was given."""

    targets: tuple["Target | Result", ...]
    labels: tuple[tuple[int, ...], ...]  # As in `Sample`.
    alone: bool  # Whether that was without an image, by a transform that leaves images as they are.


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What a call makes of one of its targets."""

    passed: Passed
    number: int

    @property
    def kind(self) -> str:
        return self.passed.targets[self.number].kind


class Step(NamedTuple):
    """A transform that was called on all images of a column. The rest are the arguments of its `Random`."""

    transform: Applicable
    call: int = 0
    view: int | None = None
    key: int = 0


@dataclasses.dataclass
class Column:
    """The images at one position of their samples, which take the same steps."""

    position: int | None  # None if only their targets are wanted.
    steps: list[Step]
    # For those of the steps that had targets: each image's.
    passed: dict[int, Sequence[Passed] | Columnar] = dataclasses.field(default_factory=dict)
    # Its ops for each kind of source. Columns whose steps cannot have changed share one.
    compiled: dict[object, Any] = dataclasses.field(default_factory=dict)
    recipes: Recipes | None = None  # They come before the steps.
    channels: int | None = None  # After those.
    is_by_recipe: bool = False  # Whether it is a tensor with an image for each recipe, and not one for each sample.
    memory_format: torch.memory_format | None = None  # In place of the job's.


@dataclasses.dataclass
class Group:
    """Samples that are decoded together, once for all the columns that are made of them."""

    owners: Numbers  # Each one's sample in the batch.
    inputs: Samples
    columns: list[Column]
    mode: str | None = None
    # Those of a torchvision dataset get its very pixels, and become a tensor if their sizes happen to agree.
    as_stock: bool = False
    is_whole: bool = False  # Whether it is known to be all samples of the batch, in order.
    is_ragged: bool = False  # Even if its own store has one size, since another store of the dataset has another.
    decodes_all: bool = False  # Also the parts of its images that no column reads.
    assumed_mode: str | None = None  # By the code that wrote its recipes, which also took the images' sizes for known.


class Followed:
    """What has become of a batch's targets so far, by place in the batch."""

    def __init__(self) -> None:
        self.results: dict[tuple[int, Passed], list[Target]] = {}
        self.objects: dict[int, Any] = {}  # Those that came as a `Columnar`.
        self.are_delivered = True  # Whether lanes have put all of those on the device.

    def get(self, place: int, target: Target | Result) -> Target:
        if isinstance(target, Result):
            return self.results[place, target.passed][target.number]
        return target if target.file is None else target.file.decoded()
