import copy
import inspect
import pickle
import random

import pytest
import torch
from pictures import assert_same, encode, picture, to_tensor
from torch._subclasses import FakeTensorMode
from torchvision import tv_tensors
from torchvision.transforms import v2

from torch_rocal import ImageBatch, decode
from torch_rocal import transforms as T

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PICTURES = [picture(*size) for size in [(37, 53), (90, 41), (64, 64)]]
FILES = [encode(image, "BMP") for image in PICTURES]
CLASSES = [name for name in T.__all__ if name not in ("from_torchvision", "functional", "InterpolationMode")]

FIXED_STEPS = [
    lambda m: m.Resize(30),
    lambda m: m.Resize((48, 35), v2.InterpolationMode.BICUBIC),
    lambda m: m.Resize(50, v2.InterpolationMode.NEAREST),
    lambda m: m.CenterCrop((28, 33)),
    lambda m: m.CenterCrop(60),
    lambda m: m.Pad((3, 0, 7, 2), fill=200),
    lambda m: m.Pad((2, 9), padding_mode="reflect"),
    lambda m: m.Pad((-2, 1, 5, -3), padding_mode="symmetric"),
    lambda m: m.RandomHorizontalFlip(1),
    lambda m: m.RandomVerticalFlip(1),
]


def places(height, width, count):
    """Images whose pixels tell where they are."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    return torch.stack([y, x]).to(torch.uint8).expand(count, 2, height, width)


def largest_gap_between_distributions(a, b):
    """Kolmogorov and Smirnov's statistic."""
    points = torch.cat([a, b]).unique()
    return ((a[:, None] <= points).float().mean(0) - (b[:, None] <= points).float().mean(0)).abs().max()


@pytest.mark.parametrize("name", [name for name in CLASSES if hasattr(v2, name)])
def test_signatures_are_torchvisions(name):
    def parameters(module):
        found = inspect.signature(getattr(module, name).__init__).parameters.values()
        named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return [(p.name, p.kind, getattr(p.default, "value", p.default)) for p in named]

    assert parameters(T) == parameters(v2)


@pytest.mark.parametrize("seed", range(4))
def test_random_chains_equal_torchvision_on_pil_images(device, seed):
    rng, batch = random.Random(seed), decode(FILES, device=device)
    for _ in range(25):
        makers = rng.choices(FIXED_STEPS, k=rng.randint(1, 5))
        ours, theirs = (module.Compose([make(module) for make in makers]) for module in (T, v2))
        assert_same(ours(batch), [to_tensor(theirs(image)) for image in PICTURES], [ours] * 3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_fused_chains_equal_their_steps_in_turn(device, dtype):
    rng, batch = random.Random(str(dtype)), decode(FILES, device=device)
    for _ in range(12):
        geometry = [[make(T) for make in rng.choices(FIXED_STEPS, k=rng.randint(0, 2))] for _ in range(3)]
        steps = [*geometry[0], T.ToDtype(dtype, scale=True), *geometry[1], T.Normalize(MEAN, STD), *geometry[2]]
        expected = batch
        for step in steps:
            expected = step(expected)
        assert_same(T.Compose(steps)(batch), [image.cpu() for image in expected], [steps] * 3)


each_way_to_float = pytest.mark.parametrize(
    "to_float",
    [
        lambda m: [m.ToTensor()],
        lambda m: [m.ToImage(), m.ToDtype(torch.float16, scale=True)],
        lambda m: [m.PILToTensor(), m.ToDtype({torch.Tensor: torch.bfloat16, "others": None}, scale=True)],
    ],
)


def validation(m, to_float):
    return m.Compose([m.Resize(32), m.CenterCrop(28), *to_float(m), m.Normalize(MEAN, STD)])


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@each_way_to_float
def test_the_validation_recipe_is_torchvisions_to_the_bit(device, to_float):
    result = validation(T, to_float)(decode(FILES, device=device))
    assert_same(result, [validation(v2, to_float)(image) for image in PICTURES])


@each_way_to_float
def test_the_validation_recipe_is_one_pass(launches, to_float):
    batch = decode(FILES, device="cpu")
    launches.calls.clear()
    validation(T, to_float)(batch)
    assert launches.names == ["resample"]


def test_the_result_is_a_tensor_only_if_the_steps_fix_its_size():
    batch = decode([FILES[2]] * 2, device="cpu")
    assert isinstance(T.Compose([T.Resize(20), T.Pad(1)])(batch), ImageBatch)
    assert T.Compose([T.CenterCrop((20, 30)), T.Resize(10), T.Pad(1)])(batch).shape == (2, 3, 12, 17)


@pytest.mark.parametrize(
    ("size", "options"), [((90, 120), {}), ((20, 250), {"scale": (0.05, 0.6), "ratio": (0.5, 1.1)})]
)
def test_resized_crops_are_distributed_as_torchvisions(size, options):
    count = 3000
    results = T.RandomResizedCrop(125, interpolation="nearest", **options)(places(*size, count))
    ours = torch.cat([results[..., 0, 0], results[..., -1, -1] - results[..., 0, 0] + 1], dim=1)
    reference, image = v2.RandomResizedCrop(1, **options), places(*size, 1)
    draws = [reference.make_params([image]) for _ in range(count)]
    for column, name in enumerate(["top", "left", "height", "width"]):
        theirs = torch.tensor([draw[name] for draw in draws])
        assert largest_gap_between_distributions(ours[:, column], theirs) < 0.05, name  # p = 0.001


@pytest.mark.parametrize(
    "options",
    [{}, {"padding": (1, 2), "padding_mode": "reflect"}, {"size": (8, 4), "pad_if_needed": True, "fill": 77}],
)
def test_random_crops_take_all_of_torchvisions_places_and_no_other(options):
    def outcomes(images):
        return {image.numpy().tobytes() for image in images}

    options, images = {"size": 4} | options, places(6, 7, 1500)
    reference = v2.RandomCrop(**options)
    assert outcomes(T.RandomCrop(**options)(images)) == outcomes(reference(image) for image in images)


def test_flips_are_drawn_for_each_sample_and_independently():
    results = T.Compose([T.RandomHorizontalFlip(0.25), T.RandomVerticalFlip()])(places(2, 2, 8000))
    down, across = results[..., 0, 0].float().unbind(1)
    shares = torch.stack([across.mean(), down.mean(), (across * down).mean()])
    torch.testing.assert_close(shares, torch.tensor([0.25, 0.5, 0.125]), atol=0.02, rtol=0)


def test_draws_follow_torchs_generator_on_every_device(device):
    transform, images = T.RandomCrop(3), places(50, 50, 16)
    torch.manual_seed(1)
    first, second = transform(images), transform(images)
    torch.manual_seed(1)
    assert_same(transform(images.to(device)), first)
    assert not torch.equal(first, second)


def test_the_frames_of_a_clip_share_their_draws():
    clips = T.RandomCrop(3)(places(50, 50, 12).reshape(4, 3, 2, 50, 50))
    assert torch.equal(clips, clips[:, :1].expand_as(clips))
    assert len(clips.unique(dim=0)) == 4


def test_targets_pass_through_and_the_input_is_untouched():
    images, labels = torch.rand(2, 3, 8, 8), torch.tensor([3, 4])
    before = images.clone()
    transform = T.Compose([T.Normalize(MEAN, STD, inplace=True), T.CenterCrop(4)])
    result, same_labels = transform(images, labels)
    nested = transform({"label": labels, "image": tv_tensors.Image(images), "name": "a"})
    assert same_labels is labels and nested["label"] is labels and nested["name"] == "a"
    assert torch.equal(nested["image"], result) and torch.equal(images, before)


def test_other_steps_get_the_whole_batch_and_overrides_are_not_bypassed():
    class Inverted(T.CenterCrop):
        def forward(self, images):
            return 255 - super().forward(images)

    images = places(8, 8, 3)
    result = T.Compose([Inverted(4), lambda batch: batch.flip(1), T.CenterCrop(2)])(images)
    assert torch.equal(result, 255 - images.flip(1)[..., 3:5, 3:5])


def test_transforms_survive_pickling_and_copying():
    transform, images = T.Compose([T.Resize(5, 3), T.ToTensor(), T.Normalize([0.5], [2])]), places(8, 8, 3)
    for twin in (pickle.loads(pickle.dumps(transform)), copy.deepcopy(transform)):
        assert torch.equal(twin(images), transform(images))
        assert "Resize(size=(5,), interpolation=InterpolationMode.BICUBIC" in repr(twin)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Resize(0), "size must be positive"),
        (lambda: T.Resize(22.5), "size must be an integer"),
        (lambda: T.Resize(None), "both be None"),
        (lambda: T.Resize((5, 5), max_size=9), "shorter side alone"),
        (lambda: T.Resize(5, "cubic"), "interpolation must be one of"),
        (lambda: T.Resize(5, "lanczos", antialias=False), "always antialiases"),
        (lambda: T.RandomResizedCrop(5, scale=(1, 0.5)), "scale must be"),
        (lambda: T.RandomResizedCrop(5, ratio=(0, 1)), "ratio must be"),
        (lambda: T.Pad((1, 2, 3)), "padding must be"),
        (lambda: T.Pad(1, padding_mode="wrap"), "padding_mode must be"),
        (lambda: T.RandomHorizontalFlip(50), "between 0 and 1"),
        (lambda: T.Normalize(MEAN, (1, 0, 1)), "std must not be zero"),
        (lambda: T.ToDtype("float16"), "torch.dtype"),
        (lambda: T.ToDtype(torch.int16, scale=True), "between uint8, uint16 and floating"),
        (lambda: T.Compose([T.Resize(5), 3]), "sequence of callables"),
        (lambda: T.Compose([T.Resize(5), T.ToTensor]), r"ToTensor\(\)"),
        (lambda: T.RandomCrop(9)(places(8, 20, 1)), "has 8 x 20 pixels, too few for a crop of 9 x 9"),
        (lambda: T.Resize(5)(PICTURES[0]), "do not take PIL images"),
        (lambda: T.Resize(5)(places(8, 8, 1), tv_tensors.Mask(torch.zeros(8, 8))), "cannot tell to which"),
        (lambda: T.Compose([lambda batch: batch[:1]])(places(8, 8, 2)), "turned 2 images into 1"),
    ],
)
def test_mistakes_get_a_clear_message(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("first", [T.Resize(40), T.Pad(3), T.ToDtype(torch.float16), T.ToDtype(torch.float32)])
def test_a_ragged_pass_in_the_middle_keeps_the_inputs_shape_and_layout(device, first):
    transform = T.Compose([first, T.RandomResizedCrop(16)])
    image = torch.randint(256, (3, 50, 60), dtype=torch.uint8, device=device)
    batch = image.repeat(2, 1, 1, 1).contiguous(memory_format=torch.channels_last)
    results = []
    for images in (image, batch, image.expand(2, 4, 3, 50, 60)):
        torch.manual_seed(0)
        results.append(transform(images))
        assert results[-1].shape == (*images.shape[:-2], 16, 16)
    assert results[1].is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(results[0], results[1][0]) and torch.equal(results[1][:, None].expand_as(results[2]), results[2])


def test_antialias_none_means_yes_for_uint8_and_no_for_floats():
    ours, theirs, floats = T.Resize(20, antialias=None), v2.Resize(20, antialias=None), torch.rand(3, 100, 100)
    assert torch.equal(ours(to_tensor(PICTURES[1])), to_tensor(theirs(PICTURES[1])))
    torch.testing.assert_close(ours(floats), theirs(floats))


def test_fake_tensors_leave_nothing_behind():
    transform = T.Compose([T.Resize((13, 11)), T.ToDtype(torch.float16, scale=True), T.Normalize([0.123], [1])])
    with FakeTensorMode():
        assert transform(torch.zeros(2, 1, 21, 23, dtype=torch.uint8)).shape == (2, 1, 13, 11)
    assert (transform(torch.zeros(2, 1, 21, 23, dtype=torch.uint8)) == torch.tensor(-0.123).half()).all()


def test_attributes_that_are_assigned_later_count_as_arguments():
    images, rotation, pad = torch.rand(2, 3, 8, 8), T.RandomRotation((30, 30)), T.Pad(1)
    rotation.fill, rotation.interpolation, pad.padding = 5, "bilinear", 3
    assert torch.equal(rotation(images), T.RandomRotation((30, 30), "bilinear", fill=5)(images))
    assert torch.equal(pad(images), T.Pad(3)(images))
    with pytest.raises(ValueError, match="p must"):
        T.RandomInvert().p = 3
