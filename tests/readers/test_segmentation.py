"""`readers.Segmentation` pairs images with their masks, in the layouts of the well-known datasets."""

import os

import numpy as np
import pytest
import torch
from pictures import assert_same, encode, picture
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from torch_rocal import DataLoader
from torch_rocal import transforms as T
from torch_rocal.readers import Segmentation


def write(root, *names):
    """Gives the first one's top folder, and the last one's."""
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(Image.new("L", (12, 10), number), "PNG"))
    return root / names[0].split("/")[0], root / names[-1].split("/")[0]


def pairs(reader):
    root = os.path.dirname(reader.images)
    return [(os.path.relpath(image.name, root), os.path.relpath(mask._image.name, root)) for image, mask in reader]


def cityscapes(root):
    stems = ["aachen/aachen_000000_000019", "bonn/bonn_000001_000019"]
    images = [f"leftImg8bit/{stem}_leftImg8bit.png" for stem in stems]
    masks = [f"gtFine/{stem}_gtFine_{kind}.png" for kind in ("labelIds", "color", "instanceIds") for stem in stems]
    return write(root, *images, *masks), list(zip(images, masks, strict=False))


@pytest.mark.parametrize(
    "wanted",
    [
        [("JPEGImages/2007_000032.jpg", "Class/2007_000032.png"), ("JPEGImages/2007_1.jpg", "Class/2007_1.png")],
        [("i/a.JPG", "m/a_mask.gif"), ("i/a_1.jpeg", "m/a_1_mask.gif"), ("i/b.c.jpg", "m/b.c_mask.png")],
        [("i/10_sat.jpg", "m/10_mask.png"), ("i/1_sat.jpg", "m/1_mask.png")],
        [("i/x/0.jpg", "m/x/0.png"), ("i/y/0.jpg", "m/y/0.png")],
        [("i/x/a.jpg", "m/a.png"), ("i/y/b.jpg", "m/b.png")],
        [("i/caf\u00e9.jpg", "m/cafe\u0301.png")],
    ],
    ids=["equal", "the masks' suffix", "both suffixes", "subfolders", "flat masks", "accents"],
)
def test_names_are_matched(tmp_path, wanted):
    folders = write(tmp_path, *(name for names in zip(*wanted, strict=True) for name in names))
    (folders[1] / "._a.png").write_bytes(b"litter")
    assert pairs(Segmentation(*folders)) == wanted


def test_several_masks_for_an_image_need_a_choice(tmp_path):
    folders, wanted = cityscapes(tmp_path)
    with pytest.raises(ValueError, match=r"'_gtFine_color', '_gtFine_instanceIds', '_gtFine_labelIds'.*mask_suffix"):
        Segmentation(*folders)
    for suffix in ("_gtFine_labelIds", "labelIds.png"):
        assert pairs(Segmentation(*folders, mask_suffix=suffix)) == wanted
    with pytest.raises(FileNotFoundError, match="no masks whose names end in '_train'"):
        Segmentation(*folders, mask_suffix="_train")


def test_one_folder_or_one_inside_the_other(tmp_path):
    folder, _ = write(tmp_path, "all/a.jpg", "all/a_seg.png")
    with pytest.raises(ValueError, match="pass mask_suffix"):
        Segmentation(folder, folder)
    for suffix in ("_seg", ".png"):
        assert pairs(Segmentation(folder, folder, mask_suffix=suffix)) == [("all/a.jpg", "all/a_seg.png")]
    folder, _ = write(tmp_path, "i/a.jpg", "i/masks/a.png")
    assert pairs(Segmentation(folder, folder / "masks")) == [("i/a.jpg", "i/masks/a.png")]


@pytest.mark.parametrize(
    ("more", "error", "message"),
    [
        ("i/c.jpg", FileNotFoundError, r"has no mask for \S+/i/c\.jpg; .* names="),
        ("m/c.png", FileNotFoundError, r"has no image for \S+/m/c\.png$"),
        ("m/a_old.png", FileNotFoundError, r"has no image for \S+/m/a_old\.png$"),
        ("i/a.png", ValueError, r"a\.jpg and \S+a\.png have the same name"),
    ],
)
def test_a_file_without_one_partner_is_named(tmp_path, more, error, message):
    folders = write(tmp_path, "i/a.jpg", "i/b.jpg", more, "m/a.png", "m/b.png")
    with pytest.raises(error, match=message):
        Segmentation(*folders)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_choose_and_order_the_samples(tmp_path, encoding):
    folders = write(tmp_path, "i/a.jpg", "i/b.jpg", "i/c.jpg", "m/a.png", "m/c.png", "m/d.png")
    (tmp_path / "train.txt").write_bytes("c \r\n\r\na.jpg\r\n".encode(encoding))
    for names in (tmp_path / "train.txt", ["c", "a"]):
        assert pairs(Segmentation(*folders, names=names)) == [("i/c.jpg", "m/c.png"), ("i/a.jpg", "m/a.png")]
    with pytest.raises(FileNotFoundError, match="no image for the names 'd'"):
        Segmentation(*folders, names=["d"])
    with pytest.raises(FileNotFoundError, match=r"no mask for \S+b\.jpg$"):
        Segmentation(*folders, names=["b"])


def test_the_cached_index_follows_the_folders_and_the_options(tmp_path, keeps_indices):
    folders = write(tmp_path, "i/a.jpg", "i/b.jpg", "m/a.png", "m/b.png")
    assert [len(Segmentation(*folders, names=names)) for names in (None, ["a"], None)] == [2, 1, 2]
    assert len(list(keeps_indices.glob("*.npz"))) == 2
    write(tmp_path, "i/c.jpg", "m/c.png")
    assert len(Segmentation(*folders)) == 3


@pytest.fixture
def photos(tmp_path):
    for name in ("i", "m"):
        (tmp_path / name).mkdir()
    for number in range(7):
        picture(30 + number, 45, number).save(tmp_path / f"i/{number}.jpg")
        picture(30 + number, 45, number).quantize(21).save(tmp_path / f"m/{number}.png")
    return tmp_path / "i", tmp_path / "m"


def test_batches_are_torchvisions(device, photos):
    transform = v2.Compose([v2.Resize((20, 26)), v2.RandomHorizontalFlip(1), v2.CenterCrop(24), v2.PILToTensor()])
    loader = DataLoader(Segmentation(*photos, transform), 7, device=device, require_fast_path=True)
    [(images, masks)] = loader
    opened = [(Image.open(photos[0] / f"{n}.jpg"), np.array(Image.open(photos[1] / f"{n}.png"))) for n in range(7)]
    wanted = [transform(image, tv_tensors.Mask(mask)) for image, mask in opened]
    assert type(masks) is tv_tensors.Mask and masks.device == device
    assert_same(images, [image for image, _ in wanted])
    assert_same(masks, [mask for _, mask in wanted])


def test_without_a_transform_the_masks_are_a_list(photos):
    [(_, masks)] = DataLoader(Segmentation(*photos), 7, device="cpu")
    assert_same(masks, [torch.from_numpy(np.array(Image.open(photos[1] / f"{n}.png"))) for n in range(7)])


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
def test_joined_readers_skip_a_bad_mask_and_resume(device, photos):
    reader = Segmentation(*photos, T.RandomResizedCrop(16))
    make = lambda **options: DataLoader(reader + reader, 5, shuffle=True, seed=1, device=device, **options)  # noqa: E731
    whole = [masks for _, masks in make()]
    next(iter(loader := make()))
    (resumed := make()).load_state_dict(loader.state_dict())
    assert torch.equal(torch.cat([masks for _, masks in resumed]), torch.cat(whole[1:]))
    (photos[1] / "3.png").write_bytes(b"")
    loader = make(on_error="skip")
    assert sum(len(masks) for _, masks in loader) == 12
    assert {error.sample for error in loader.errors} == {str(photos[1] / "3.png")}


def test_further_masks_beside_the_images_are_no_images(tmp_path):
    names = ["a.jpg", "a_seg.png", "a_parts_1.png", "b.jpg", "b_seg.png"]
    folder, _ = write(tmp_path, *(f"all/{name}" for name in names))
    assert len(Segmentation(folder, folder, mask_suffix="_seg")) == 2
    write(tmp_path, "all/a_2.jpg")
    with pytest.raises(FileNotFoundError, match=r"no mask for \S*a_2.jpg;"):
        Segmentation(folder, folder, mask_suffix="_seg")
    (folder / "a_2.jpg").rename(folder / "a_2.png")
    with pytest.raises(FileNotFoundError, match=r"no mask for \S*a_2.png;"):
        Segmentation(folder, folder, mask_suffix="_seg")


FLIP = T.RandomHorizontalFlip(1)


class Flipping(torch.nn.Module):
    def forward(self, image, mask):
        return FLIP(image, mask)


class OwnForward(T.RandomHorizontalFlip):
    def forward(self, *inputs):
        return super().forward(*inputs)


@pytest.mark.parametrize(
    ("function", "is_joint"),
    [
        (lambda a, b: FLIP(a, b), True),
        (lambda *sample: FLIP(*sample), True),
        (lambda image, mask=None: FLIP(image, mask), True),
        (Flipping(), True),
        (OwnForward(1), True),
        (lambda batch, most=255: most - torch.stack(list(batch)), False),
    ],
)
def test_a_function_that_takes_the_mask_gets_it(tmp_path, function, is_joint):
    values = np.arange(120, dtype=np.uint8).reshape(10, 12)
    for folder in "im":
        (tmp_path / folder).mkdir()
        Image.fromarray(values).save(tmp_path / folder / "a.png")
    [(images, masks)] = DataLoader(Segmentation(tmp_path / "i", tmp_path / "m", function), device="cpu")
    assert np.array_equal(images[0][0], values[:, ::-1] if is_joint else 255 - values)
    assert np.array_equal(masks[0], values[:, ::-1] if is_joint else values)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_flip_of_the_images_alone_is_refused_unless_it_is_asked_for(tmp_path, workers):
    def first(step):
        reader = Segmentation(*folders, T.Compose([T.CenterCrop(8), step]))
        return next(iter(DataLoader(reader, device="cpu", num_workers=workers)))

    folders = write(tmp_path, "i/a.png", "m/a.png")
    with pytest.raises(TypeError, match="may move pixels, since it calls flip"):
        first(lambda images: images.flip(-1))
    (images, masks), (flipped, same) = first(T.Identity()), first(T.ImageOnly(lambda images: images.flip(-1)))
    assert flipped.equal(images.flip(-1))
    assert same[0].equal(masks[0])


@pytest.mark.parametrize("function", [lambda *sample: FLIP(*sample), lambda image, mask=None: FLIP(image), Flipping()])
def test_inside_a_container_such_a_function_is_refused(tmp_path, function):
    transform = T.Compose([T.CenterCrop(8), function])
    with pytest.raises(TypeError, match="takes a target"):
        list(DataLoader(Segmentation(*write(tmp_path, "i/a.png", "m/a.png"), transform), device="cpu"))
    with pytest.raises(TypeError, match="takes a target"):
        transform(torch.zeros(3, 9, 9), tv_tensors.Mask(torch.zeros(9, 9)))
