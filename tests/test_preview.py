import pytest
import torch
from annotations import spy
from loading import MEAN, STD, numbered_folder
from pictures import picture, to_tensor
from PIL import ImageDraw
from torchvision import tv_tensors

import torch_rocal
from torch_rocal import preview, readers
from torch_rocal import transforms as T
from torch_rocal._batch import from_list
from torch_rocal._preview.sheet import CAPTION_HEIGHT, GAP, MASK_OPACITY, color_of

SIZE = 64
IMAGES = torch.stack([to_tensor(picture(SIZE, SIZE, seed)) for seed in range(4)])
BLACK = torch.zeros(1, 3, SIZE, SIZE, dtype=torch.uint8)


def tile(sheet, row=0, column=0):
    top, left = GAP + row * (SIZE + CAPTION_HEIGHT + GAP), GAP + column * (SIZE + GAP)
    return to_tensor(sheet)[:, top : top + SIZE, left : left + SIZE]


def tiles(sheet):
    return torch.stack([tile(sheet, row, column) for row in (0, 1) for column in (0, 1)])


def colored(pixels, color):
    return (pixels == torch.tensor(color).view(3, 1, 1)).all(0)


@pytest.fixture
def texts(monkeypatch):
    """Gives all that a sheet has written on it."""
    calls = spy(monkeypatch, ImageDraw.ImageDraw, "text")

    def texts(*arguments, **options):
        calls.clear()
        preview(*arguments, **options)
        return [call[2] for call in calls]

    return texts


@pytest.mark.parametrize(
    "batch",
    [
        IMAGES,
        IMAGES.numpy(),
        list(IMAGES),
        from_list(list(IMAGES)),
        (IMAGES, torch.arange(4)),
        {"name": list("abcd"), "pixels": IMAGES},
        (tuple(IMAGES), [{"boxes": torch.zeros(0, 4)}] * 4),
        IMAGES.repeat(3, 1, 1, 1),
    ],
)
def test_any_nesting_gives_the_pixels_in_order(batch):
    assert torch.equal(tiles(preview(batch, count=4, size=SIZE)), IMAGES)


def normalized(mean, std, white=255):
    return (IMAGES / white - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)


@pytest.mark.parametrize(
    "images", [IMAGES / 255, IMAGES.float(), IMAGES / 127.5 - 1, normalized(MEAN, STD), normalized(MEAN, STD).half()]
)
def test_the_usual_normalisations_are_guessed(images):
    assert torch.equal(tiles(preview(images, size=SIZE)), IMAGES)


@pytest.mark.parametrize(("mean", "std", "white"), [((0.1, 0.7, 0.3), (2, 0.1, 1), 255), ((104, 117, 123), (1,), 1)])
def test_a_given_normalisation_is_undone(mean, std, white):
    assert torch.equal(tiles(preview(normalized(mean, std, white), mean=mean, std=std, size=SIZE)), IMAGES)


def test_any_other_range_is_stretched_whatever_is_not_finite():
    images = IMAGES * 40.0 - 3000
    images[0, 0, 0, :2] = torch.tensor([torch.nan, torch.inf])
    assert torch.equal(tiles(preview(images, size=SIZE))[1:], IMAGES[1:])


def test_grey_is_shown_and_other_shapes_keep_theirs():
    assert torch.equal(tile(preview(IMAGES[:1, :1], size=SIZE)), IMAGES[0, :1].expand(3, -1, -1))
    wide = IMAGES[0, :, :8, :16]
    enlarged = wide.repeat_interleave(4, 1).repeat_interleave(4, 2)
    assert torch.equal(tile(preview([wide, IMAGES[1]], size=SIZE))[:, 32:], enlarged)


def test_views_and_frames_take_a_row():
    views = preview([[IMAGES, IMAGES.flip(0), IMAGES.flip(3)], torch.arange(4)], size=SIZE)
    assert torch.equal(tile(views, 3, 1), IMAGES[0]) and torch.equal(tile(views, 1, 2), IMAGES[1].flip(2))
    clips = torch.arange(30, dtype=torch.uint8).view(2, 15, 1, 1, 1).expand(2, 15, 3, SIZE, SIZE)
    sheet = preview((clips, torch.arange(2)), size=SIZE)
    assert [int(tile(sheet, 1, column)[0, 0, 0]) for column in range(8)] == list(range(15, 30, 2))


def test_captions(texts):
    classes, images = ["cat", "dog", "eel"], IMAGES[:3]
    assert texts((images, torch.tensor([1, 7, -1])), classes=classes) == ["dog", "7", ""]
    mixed = torch.tensor([[0.3, 0, 0.7], [0, 1, 0], [0.1, 0.6, 0.3]])
    assert texts((images, mixed), classes=classes) == ["70% eel + 30% cat", "100% dog", "60% dog + 30% eel"]
    batch = {"image": images, "age": torch.tensor([0, 1, 2]), "label": torch.tensor([2, 2, 2]), "txt": list("abc")}
    assert texts(batch, classes={2: "eel"})[1] == "age 1, eel, b"
    [long] = texts((images[:1], ["a long\ncaption " * 50]))
    assert long.startswith("a long caption a") and long.endswith("...") and len(long) < 60


@pytest.mark.parametrize(
    ("values", "format"),
    [
        ([20, 40, 100, 120], None),
        ([20, 40, 80, 80], "XYWH"),
        ([60, 80, 80, 80], "CXCYWH"),
        ([60, 80, 80, 80, 90], "CXCYWHR"),
    ],
)
def test_boxes_of_any_format_are_drawn_to_scale(values, format, device):
    boxes = torch.tensor([values], dtype=torch.float32, device=device)
    boxes = tv_tensors.BoundingBoxes(boxes, format=format, canvas_size=(128, 128)) if format else boxes
    images = torch.zeros(1, 3, 128, 128, device=device)
    drawn = colored(tile(preview((images, [{"boxes": boxes}]), size=SIZE)), color_of(0)).nonzero()
    assert (drawn.amin(0) - torch.tensor([20, 10])).abs().max() <= 1
    assert (drawn.amax(0) - torch.tensor([60, 50])).abs().max() <= 1
    assert len(drawn) < 400


def test_objects_are_named_without_hiding_each_other(texts, monkeypatch):
    tags = spy(monkeypatch, ImageDraw.ImageDraw, "rectangle")
    boxes = tv_tensors.BoundingBoxes(
        [[0, 0, 30, 30], [1, 1, 40, 40], [5, 5, 5, 5]], format="XYXY", canvas_size=(64, 64)
    )
    target = {"image_id": 9, "area": torch.ones(3), "boxes": boxes, "labels": torch.tensor([1, 0, 1])}
    assert texts((BLACK, [target]), classes=["cat", "dog"]) == ["dog", "cat", "image_id 9"]
    assert tags[0][1][3] < tags[1][1][1]
    assert texts((BLACK, [boxes], [target["labels"]]), classes=["cat", "dog"]) == ["dog", "cat", ""]


def test_masks_tint_their_own_pixels(texts):
    masks = torch.zeros(2, SIZE, SIZE, dtype=torch.uint8)
    masks[0, :10, 20:], masks[1, 30:, :5] = 1, 1
    tints = [[round(MASK_OPACITY * level) for level in color_of(number)] for number in range(3)]
    pixels = tile(preview((BLACK, [{"masks": tv_tensors.Mask(masks)}]), size=SIZE))
    assert all(torch.equal(colored(pixels, tints[number]), masks[number].bool()) for number in (0, 1))
    labels = (2 * masks[0] + 255 * masks[1])[None]
    for column in (tv_tensors.Mask(labels), tv_tensors.Mask(labels[:, None]), labels.long()):
        pixels = tile(preview((BLACK, column), size=SIZE))
        assert torch.equal(colored(pixels, tints[2]), masks[0].bool()) and torch.equal(pixels.any(0), masks[0])
        assert texts((BLACK, column), classes=["void", "cat", "dog"]) == ["dog"]


def test_only_labelled_keypoints_are_drawn():
    points, visibility = torch.tensor([[[10.0, 40], [50, 20]]]), torch.tensor([[2, 0]])
    ours = {"keypoints": tv_tensors.KeyPoints(points, canvas_size=(SIZE, SIZE)), "visibility": visibility}
    for target in (ours, {"keypoints": torch.cat([points, visibility[..., None]], 2)}):
        drawn = colored(tile(preview((BLACK, [target]), size=SIZE)), color_of(0)).nonzero()
        assert len(drawn) and (drawn - torch.tensor([40, 10])).abs().max() <= 3


def test_a_dataset_supplies_its_classes_and_its_normalisation(tmp_path, texts):
    numbered_folder(tmp_path, 6)
    crop, odd = T.RandomResizedCrop(SIZE), T.Normalize([0.2, 0.9, 0.4], [3, 0.1, 1])
    plain = readers.ImageFolder(tmp_path, crop)
    subset = torch.utils.data.Subset(readers.ImageFolder(tmp_path, T.Compose([crop, T.ToTensor(), odd])), range(6))
    assert preview(subset, size=SIZE) == preview(plain, size=SIZE) != preview(plain, size=SIZE, seed=1)
    assert preview(torch_rocal.DataLoader(plain, mode="BGR"), size=SIZE) == preview(plain, size=SIZE)
    assert sorted(texts(subset)) == plain.classes


def test_a_loader_is_shown_with_its_batch_transform_and_left_as_it_was(tmp_path, texts, device):
    numbered_folder(tmp_path, 6)
    reader = readers.ImageFolder(tmp_path, T.Compose([T.RandomResizedCrop(SIZE), T.ToTensor()]))
    loader = torch_rocal.DataLoader(reader, 2, shuffle=True, device=device, batch_transform=T.MixUp(num_classes=6))
    state, generator = loader.state_dict(), torch.get_rng_state()
    captions = texts(loader, count=4)
    assert len(captions) == 4 and all("% 000" in caption and " + " in caption for caption in captions)
    assert loader.state_dict() == state and torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (IMAGES.permute(0, 2, 3, 1), {}, "no decoded images"),
        (IMAGES[:0], {}, "empty"),
        ((IMAGES, torch.arange(3)), {}, "4 images, but another part of it has 3 rows"),
        ((BLACK, [{"masks": torch.ones(1, 8, 8)}]), {}, r"a mask of \(8, 8\) pixels"),
        (IMAGES, {"seed": 1}, "this is a batch"),
        (IMAGES, {"mean": MEAN}, "together"),
        (IMAGES / 255, {"mean": (0, 0), "std": (1, 1)}, "for 3 channels"),
        (IMAGES, {"count": 0}, "count must be positive"),
        (readers.External([]), {}, "no samples"),
        (torch.utils.data.TensorDataset(torch.ones(2, 5)), {}, r"only \(5,\)"),
    ],
)
def test_what_cannot_be_shown_is_refused(source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        preview(source, **options)


def test_a_sheet_that_would_be_too_large_is_refused_before_it_is_drawn():
    with pytest.raises(ValueError, match="lower count or size"):
        preview(torch.zeros(2, 3, 4, 4), size=100_000)
