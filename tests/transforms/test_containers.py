import collections
import itertools
import random

import pytest
import torch
from pictures import assert_same, jpeg, picture, to_tensor
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes

from torch_rocal import ImageBatch, decode
from torch_rocal import transforms as T

FILES = [jpeg(20 + 3 * number, 41 - 2 * number, number) for number in range(10)]
# None of these draws, so that each has one result.
STEPS = [
    T.RandomInvert(1),
    T.RandomEqualize(1),
    T.RandomAutocontrast(1),
    T.RandomAdjustSharpness(2.5, 1),
    T.RandomPosterize(3, 1),
    T.RandomGrayscale(1),
    T.ColorJitter(contrast=(0.6, 0.6)),
    T.ColorJitter(hue=(0.2, 0.2)),
    T.GaussianBlur((3, 5), 1.0),
    T.RandomRotation((20, 20), "bilinear"),
    T.RandomRotation((-35, -35), expand=True),
    T.WarpAffine([1, 0.2, 0, 0, 0.9, 2], (17, 22)),
    T.Vignette(2),
    T.Pixelate(),
    T.Gamma(),
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
    T.CenterCrop((8, 16)),
    T.CenterCrop(19),
    T.Resize(14, "bicubic"),
    T.Pad(2, padding_mode="reflect"),
    T.Lambda(lambda image: image.flip(0)),
    T.Lambda(lambda image: image[:, 1:]),
]


def dense(device, count=10):
    return torch.stack([to_tensor(picture(21, 24, seed)) for seed in range(count)]).to(device)


def on_cpu(images):
    return [image.cpu() for image in images]


def which(result, candidates):
    """For each image, the one candidate that it equals."""
    found = []
    for image, *options in zip(result, *candidates, strict=True):
        [number] = [i for i, option in enumerate(options) if option.shape == image.shape and option.equal(image)]
        found.append(number)
    return found


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float32])
def test_fused_chains_equal_their_steps_in_turn(device, dtype):
    rng = random.Random(str(dtype))
    for trial in range(12):
        images = decode(FILES[:2], device=device) if trial % 2 else dense(device, 2)
        steps = [*rng.choices([*STEPS, T.JPEG(30)], k=2), T.ToDtype(dtype, scale=True), *rng.choices(STEPS, k=4)]
        if dtype != torch.uint8:
            steps.insert(rng.randint(3, 7), T.Normalize((0.4, 0.5, 0.6), (0.7, 0.8, 0.9)))
            steps += rng.choice([[], [T.ToDtype(torch.uint8, scale=True), T.RandomEqualize(1)]])
        expected = images
        for step in steps:
            expected = step(expected)
        result = T.Compose(steps)(images)
        assert type(result) is type(expected)
        assert_same(result, on_cpu(expected), [steps] * 2)


@pytest.mark.parametrize("before", [torch.uint8, torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("after", [torch.uint8, torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [False, True])
def test_a_programs_casts_are_torchs(device, before, after, scale):
    values = torch.arange(256, dtype=torch.uint8)
    if before != torch.uint8:
        every_half = torch.arange(-(2**15), 2**15, 7).short().view(torch.float16).float()
        values = torch.cat([torch.rand(4000), every_half * (1 + 2.0**-11), every_half]).to(before)
        values = values[(values >= 0) & (values <= (1 if scale else 255))] if after == torch.uint8 else values
    images = values[: len(values) // 16 * 16].view(1, 1, 16, -1)
    expected = images.to(after)
    if scale and before.is_floating_point != after.is_floating_point:
        expected = expected * (1 / 255) if after.is_floating_point else (images.float() * 255.999).to(after)
    result = T.Compose([T.RandomInvert(0), T.ToDtype(after, scale)])(images.to(device))
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0, equal_nan=True)


def test_random_apply_gives_each_image_all_steps_or_none(device):
    rng, batch, seen = random.Random(0), decode(FILES, device=device), set()
    for step in [*STEPS, T.JPEG(20)]:
        steps = [T.RandomSolarize(99, 1), step, rng.choice(STEPS)]
        result = T.Compose([T.RandomApply(steps), T.ToTensor()])(batch)
        seen |= set(which(result, [T.ToTensor()(batch), T.Compose([*steps, T.ToTensor()])(batch)]))
    assert seen == {0, 1}


def test_nested_choices_and_orders_give_one_of_their_results(device):
    a, b, c, d = T.Resize((12, 15)), T.GaussianBlur(5, 1.0), T.RandomPosterize(2, 1), T.Pad(1, 77)
    transform = T.RandomChoice([T.RandomOrder([a, b, c]), T.Compose([T.RandomApply([d]), c])])
    chains = [*itertools.permutations([a, b, c]), [d, c], [c]]
    batch = decode(FILES * 2, device=device)
    assert len(set(which(transform(batch), [T.Compose(chain)(batch) for chain in chains]))) >= 6


def assert_shares(values, expected):
    counts = collections.Counter(values)
    assert counts.keys() == expected.keys()
    for value, share in expected.items():
        assert abs(counts[value] - share * len(values)) < 4 * (share * (1 - share) * len(values)) ** 0.5, value


def test_the_draws_have_their_probabilities():
    def outcomes(transform):
        return transform(torch.ones(20000, 1, 1, 1, dtype=torch.uint8)).flatten().tolist()

    double, add, triple = T.Brightness(2, 0), T.Brightness(1, 5), T.Brightness(3, 1)
    assert_shares(outcomes(T.RandomApply([double, add], 0.3)), {1: 0.7, 7: 0.3})
    assert_shares(outcomes(T.RandomChoice([double, add, triple])), {2: 1 / 3, 6: 1 / 3, 4: 1 / 3})
    assert_shares(outcomes(T.RandomChoice([double, T.Identity(), add, triple], [5, 0, 1, 4])), {2: 0.5, 6: 0.1, 4: 0.4})
    assert_shares(outcomes(T.RandomOrder([double, add, triple])), dict.fromkeys([22, 12, 37, 38, 13, 18], 1 / 6))
    assert_shares(outcomes(T.RandomApply([T.RandomApply([double]), add])), {1: 0.5, 6: 0.25, 7: 0.25})


@pytest.mark.parametrize(
    ("transform", "from_dense", "from_ragged"),
    [
        (T.RandomApply([T.ColorJitter(0.5)]), True, False),
        (T.RandomApply([T.CenterCrop(9)]), False, False),
        (T.RandomApply([T.CenterCrop(9)], 1), True, True),
        (T.RandomApply([T.RandomCrop((21, 24), 4)]), True, False),
        (T.RandomApply([T.Lambda(lambda image: image // 2)]), True, False),
        (T.RandomChoice([T.RandomResizedCrop(9), T.Compose([T.Resize(11), T.CenterCrop(9), T.Gamma()])]), True, True),
        (T.RandomChoice([T.CenterCrop(9), T.CenterCrop(8)]), False, False),
        (T.RandomOrder([T.Resize((9, 9)), T.ColorJitter(0.5)]), True, True),
        (T.RandomOrder([T.Pad(1), T.CenterCrop(9)]), False, False),
        (T.RandomOrder([T.Pad(1), T.Pad(1)]), False, False),
        (T.RandomOrder([T.Gamma(), T.Hue()]), True, False),
        (T.Compose([T.RandomChoice([T.CenterCrop(9), T.Resize((9, 9))]), T.ToDtype(torch.float64)]), True, True),
    ],
)
def test_the_result_is_a_tensor_if_every_way_gives_one_size(transform, from_dense, from_ragged):
    assert type(transform(dense("cpu"))) is (torch.Tensor if from_dense else ImageBatch)
    assert type(transform(decode(FILES, device="cpu"))) is (torch.Tensor if from_ragged else ImageBatch)


def test_a_step_need_not_suit_the_images_that_it_skips():
    assert_same(T.RandomApply([T.RandomCrop(500)], 0)(dense("cpu")), dense("cpu"))


def test_a_users_step_sees_only_the_images_that_it_applies_to(device):
    counts, images = [], dense(device, 40)

    def halve(batch):
        counts.append(len(batch))
        return batch // 2

    assert [sum(which(T.RandomApply([halve])(images), [images, images // 2]))] == counts
    assert 5 < counts[0] < 35


def test_the_frames_of_a_clip_share_their_draws_but_not_their_noise(device):
    clips = dense(device, 1).expand(6, 3, -1, -1, -1)
    steps = [T.RandomApply([T.ColorJitter(0.5, 0.5), T.RandomRotation(30)]), T.AugMix(), T.ElasticTransform(sigma=1)]
    result = T.Compose([*steps, T.RandomErasing(), T.JPEG((10, 90))])(clips)
    assert result.shape == clips.shape and result.equal(result[:, :1].expand_as(result))
    assert len(result.flatten(1).unique(dim=0)) == 6
    assert len(T.GaussianNoise()(clips).flatten(2).flatten(0, 1).unique(dim=0)) == 18


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.RandomApply([T.ToTensor()]), "one dtype"),
        (lambda: T.RandomChoice([T.Compose([T.Grayscale()])]), "one dtype and one count of channels"),
        (lambda: T.RandomApply([T.RGB()])(torch.zeros(2, 1, 3, 3)), "from 1 to 3 channels"),
        (lambda: T.RandomApply([T.Gamma()], 2), "between 0 and 1"),
        (lambda: T.RandomChoice([T.Gamma()], [1, 2]), "a weight for each"),
        (lambda: T.RandomChoice([T.Gamma()], [0]), "a weight for each"),
        (lambda: T.RandomOrder([]), "must not be empty"),
        (lambda: T.RandomApply([T.FiveCrop(3)]), "only in a Compose"),
        (lambda: T.Compose([T.Views([T.Gamma()]), T.FiveCrop(3)]), "only once"),
    ],
)
def test_what_a_batch_cannot_hold_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_number_of_launches_does_not_grow_with_the_batch(gpu):
    transform = T.Compose([T.RandomResizedCrop(16), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.RandAugment(), T.ToTensor()])

    def launches(count):
        images = torch.randint(256, (count, 3, 20, 20), dtype=torch.uint8, device=gpu)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
            transform(images)
            torch.cuda.synchronize()
        return sum("torch_rocal" in event.name and "kernel" in event.name for event in profile.events())

    # With fewer images, some kind of stage may happen not to occur.
    assert 0 < launches(16) <= launches(2048) == launches(8192) <= 2 + 4 * 5


@pytest.mark.parametrize(
    ("container", "step", "message"),
    [
        (T.Compose, v2.RandomHorizontalFlip(), "one draw for the whole batch"),
        (T.RandomApply, T.ToTensor(), "one dtype"),
        (T.RandomOrder, T.Compose([T.ToTensor()]), "one dtype"),
        (T.RandomChoice, T.Identity(), "a weight for each of the 2"),
        (T.Views, T.Identity(), "made with 1 transforms"),
    ],
)
def test_a_step_that_is_added_later_is_checked_too(container, step, message):
    transform = container([T.Identity()])
    transform.transforms.append(step)
    with pytest.raises((TypeError, ValueError), match=message):
        transform(torch.zeros(2, 3, 4, 4, dtype=torch.uint8))


def test_steps_that_are_assigned_as_a_tuple_find_their_labels():
    transform = T.Compose([T.Identity()])
    transform.transforms = (T.SanitizeBoundingBoxes(),)
    boxes = BoundingBoxes([[0, 0, 0, 0], [0, 0, 2, 2]], format="XYXY", canvas_size=(4, 4))
    _, target = transform(torch.zeros(3, 4, 4), {"boxes": boxes, "labels": torch.tensor([5, 6])})
    assert target["labels"].tolist() == [6]


def test_a_sequential_of_transforms_is_a_compose():
    boxes = BoundingBoxes([[0, 0, 1, 2]], format="XYXY", canvas_size=(4, 4))
    transform = T.Compose([torch.nn.Sequential(torch.nn.Sequential(T.RandomHorizontalFlip(1)))])
    assert transform(torch.zeros(3, 4, 4), boxes)[1].tolist() == [[3, 0, 4, 2]]
    with pytest.raises(TypeError, match="one draw for the whole batch"):
        T.Compose([torch.nn.Sequential(v2.RandomHorizontalFlip())])


def test_views_cannot_mix_each_by_itself():
    with pytest.raises(ValueError, match="views share their labels"):
        T.Views([T.Identity(), T.Compose([T.MixUp()])])


@pytest.mark.parametrize("weights", [(1, 1), (1, 0), (0, 1)])
def test_a_users_step_keeps_the_size_that_its_branch_has_fixed(device, weights):
    batch, crop = decode(FILES, device=device), T.CenterCrop(8)
    branches = [T.Compose([crop, lambda images: 255 - images]), T.Compose([crop, T.Lambda(torch.bitwise_not)])]
    assert T.RandomChoice(branches, weights)(batch).equal(255 - crop(batch))
