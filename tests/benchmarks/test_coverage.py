"""The gallery and the table of operations each have every transform that they should."""

import runpy
from pathlib import Path

import pytest
import torch

from benchmarks.operations.catalogue import OPERATIONS
from torch_rocal import transforms as T

SCRIPT = Path(__file__).parents[2] / "scripts" / "gallery.py"

NO_WORK_OF_THEIR_OWN = {"Compose", "Views", "Identity", "ToImage", "PILToTensor"}
RUN_BY_TORCH = {"ImageOnly", "Lambda", "LinearTransformation", "UniformTemporalSubsample"}
FORMS_OF_TO_DTYPE = {"ConvertImageDtype", "ToTensor"}
ABOUT_TARGETS = {"RandomIoUCrop", "ConvertBoundingBoxFormat", "SetClampingMode", "ToPureTensor"}
ABOUT_TARGETS |= {"SanitizeBoundingBoxes", "SanitizeKeyPoints", "ClampBoundingBoxes", "ClampKeyPoints"}
NOT_TIMED = NO_WORK_OF_THEIR_OWN | RUN_BY_TORCH | FORMS_OF_TO_DTYPE | ABOUT_TARGETS
NOT_SHOWN = NOT_TIMED | {"ToDtype", "Normalize", "RGB", "RandomApply", "RandomChoice", "RandomOrder"}


def public_transforms():
    classes = {name: getattr(T, name) for name in T.__all__ if isinstance(getattr(T, name), type)}
    return {name for name, kind in classes.items() if issubclass(kind, torch.nn.Module)}


@pytest.fixture(scope="module")
def gallery():
    return runpy.run_path(str(SCRIPT))


def test_every_transform_is_timed():
    assert public_transforms() - NOT_TIMED - set(OPERATIONS) == set()


def test_every_transform_that_changes_pixels_is_in_the_gallery(gallery):
    shown = {name for tiles in gallery["SECTIONS"].values() for name, _, _ in tiles}
    assert public_transforms() - NOT_SHOWN - shown == set()


def test_every_tile_of_the_gallery_shows_a_change(gallery):
    photos = torch.randint(200, (2, 3, gallery["SIDE"], gallery["SIDE"]), dtype=torch.uint8)
    original = gallery["draw_tile"]([photos[0]])
    tiles = [tile for tiles in gallery["SECTIONS"].values() for tile in tiles]
    unchanged = [tile[0] for tile in tiles if gallery["draw_tile"](gallery["augment"](*tile, photos)) == original]
    assert unchanged == ["Identity"]
