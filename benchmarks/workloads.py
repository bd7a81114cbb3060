"""Makes the folders of images that are timed, from a folder of photos."""

import dataclasses
import hashlib
import math
import multiprocessing
import random
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from PIL import Image, ImageDraw

from torch_rocal._threads import usable_cores

CLASSES = 100
MAX_ORIGINALS = 2000
ENLARGED_ONE_IN = 100
ENLARGED_PIXELS = 6_000_000
PROGRESSIVE_ONE_IN = 4
MOSAIC_SIZE = (4000, 3000)
STREET_SIZE = (2048, 1024)  # That of Cityscapes.
MASK_CLASSES, VOID = 21, 255  # As in VOC.


@dataclasses.dataclass(frozen=True)
class Workload:
    """`files` separate files in class folders under `root`, which are copies of `originals` taken in turn."""

    root: Path
    files: int
    originals: tuple[Path, ...]

    @property
    def masks(self) -> list[Path]:
        """Those of the originals, if the recipe writes any."""
        return [mask_of(path) for path in self.originals]

    def shuffled_originals(self) -> list[Path]:
        """The same mix of files as under `root`, for the peers that hold their input in RAM."""
        return random.Random(0).sample(self.originals, len(self.originals))

    def describe(self) -> dict[str, int]:
        sizes = [path.stat().st_size for path in self.originals]
        return {"files": self.files, "distinct_files": len(sizes), "mean_bytes": sum(sizes) // len(sizes)}


def mask_of(original: Path) -> Path:
    return original.parent.with_name("masks") / f"{original.stem}.png"


def open_photo(photos: Sequence[str], index: int) -> Image.Image:
    with Image.open(photos[index % len(photos)]) as photo:
        return photo.convert("RGB")


def write_unchanged(photos: Sequence[str], index: int, path: Path) -> None:
    shutil.copyfile(photos[index % len(photos)], path)


def write_mixed_size(photos: Sequence[str], index: int, path: Path, *, quality: int) -> None:
    photo = open_photo(photos, index)
    if index % ENLARGED_ONE_IN == 0:
        scale = math.sqrt(ENLARGED_PIXELS / (photo.width * photo.height))
        photo = photo.resize((round(photo.width * scale), round(photo.height * scale)), Image.Resampling.BICUBIC)
    photo.save(path, quality=quality, subsampling="4:2:0")


def write_web(photos: Sequence[str], index: int, path: Path) -> None:
    open_photo(photos, index).save(path, quality=85, subsampling="4:2:0", progressive=index % PROGRESSIVE_ONE_IN == 0)


def write_converted(photos: Sequence[str], index: int, path: Path, **options: object) -> None:
    open_photo(photos, index).save(path, **options)


def write_with_mask(photos: Sequence[str], index: int, path: Path) -> None:
    """The mask has a few objects with ragged outlines, which are void."""
    write_unchanged(photos, index, path)
    with Image.open(path) as photo:
        mask, choose = Image.new("P", photo.size), random.Random(index)
    mask.putpalette(random.Random(0).randbytes(3 * 256))
    for _ in range(choose.randint(2, 8)):
        x, y = choose.randrange(mask.width), choose.randrange(mask.height)
        reach = choose.uniform(0.1, 0.4) * min(mask.size)
        corners = [(math.tau * turn / 30, reach * choose.uniform(0.7, 1)) for turn in range(30)]
        outline = [(x + radius * math.cos(angle), y + radius * math.sin(angle)) for angle, radius in corners]
        ImageDraw.Draw(mask).polygon(outline, choose.randrange(1, MASK_CLASSES), VOID, 3)
    mask_of(path).parent.mkdir(exist_ok=True)
    mask.save(mask_of(path))


def write_mosaic(photos: Sequence[str], index: int, path: Path) -> None:
    make_mosaic(photos, index, MOSAIC_SIZE).save(path, quality=90, subsampling="4:2:0")


def write_street(photos: Sequence[str], index: int, path: Path) -> None:
    make_mosaic(photos, index, STREET_SIZE).save(path)


def make_mosaic(photos: Sequence[str], index: int, size: tuple[int, int]) -> Image.Image:
    """Tiles photos at their own scale. An enlarged photo would have far fewer bits a pixel than a camera gives."""
    mosaic = Image.new("RGB", size)
    choose = random.Random(index)
    top = 0
    while top < mosaic.height:
        left, heights = 0, []
        while left < mosaic.width:
            tile = open_photo(photos, choose.randrange(len(photos)))
            mosaic.paste(tile, (left, top))
            left += tile.width
            heights.append(tile.height)
        top += min(heights)
    return mosaic


@dataclasses.dataclass(frozen=True)
class Recipe:
    write: Callable[[Sequence[str], int, Path], None]
    period: int = 1  # The mix is exact when the number of originals is a multiple of this.
    max_originals: int = MAX_ORIGINALS
    max_files: int | None = None
    ending: str = ".jpg"


RECIPES = {
    "photos": Recipe(write_unchanged),
    "few": Recipe(write_unchanged, max_files=10_240),  # Each format stores them again.
    "q75": Recipe(partial(write_mixed_size, quality=75), period=ENLARGED_ONE_IN),
    "q95": Recipe(partial(write_mixed_size, quality=95), period=ENLARGED_ONE_IN),
    "web": Recipe(write_web, period=PROGRESSIVE_ONE_IN),
    "12mp": Recipe(write_mosaic, max_originals=32, max_files=1024),
    **{
        name: Recipe(partial(write_converted, **options), max_files=200, ending=f".{name}")
        for name, options in [
            *[(name, {}) for name in ("png", "webp", "tiff", "bmp", "gif")],
            ("avif", {"speed": 8, "max_threads": 1}),  # The default speed takes several times as long to write.
        ]
    },
    "png_large": Recipe(write_street, max_files=32, ending=".png"),
    "png_masks": Recipe(write_with_mask, max_files=200),
}


def fill_class(workload: Workload, label: int) -> None:
    folder = workload.root / f"{label:03}"
    folder.mkdir(parents=True)
    for index in range(label, workload.files, CLASSES):
        # Not shutil.copyfile: a file system may answer that by sharing blocks, which leaves the page cache cold.
        original = workload.originals[index % len(workload.originals)]
        (folder / f"{index:06}{original.suffix}").write_bytes(original.read_bytes())


def warm_page_cache(folder: Path) -> None:
    for path in folder.iterdir():
        path.read_bytes()


def prepare(name: str, photos: Sequence[str], work: Path, files: int) -> Workload:
    """Makes the workload under `work`, unless an earlier run did, and leaves it in the page cache."""
    recipe = RECIPES[name]
    files = min(files, recipe.max_files or files)
    distinct = min(math.ceil(len(photos) / recipe.period) * recipe.period, recipe.max_originals, files)

    key = hashlib.sha256(Path(__file__).read_bytes())
    key.update(repr([(photo, Path(photo).stat().st_size) for photo in photos]).encode())
    folder = work / f"{name}-{files}-{key.hexdigest()[:12]}"
    originals = tuple(folder / "originals" / f"{i:04}{recipe.ending}" for i in range(distinct))
    workload = Workload(folder / "files", files, originals)

    complete = folder / "complete"
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("fork")) as pool:
        if complete.exists():
            list(pool.map(warm_page_cache, workload.root.iterdir()))
        else:
            shutil.rmtree(folder, ignore_errors=True)
            workload.originals[0].parent.mkdir(parents=True)
            chosen = random.Random(0).sample(photos, min(len(photos), MAX_ORIGINALS))
            list(pool.map(partial(recipe.write, chosen), range(distinct), workload.originals))
            list(pool.map(partial(fill_class, workload), range(min(CLASSES, files))))
            complete.touch()
    return workload
