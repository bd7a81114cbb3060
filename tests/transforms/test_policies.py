"""AutoAugment and its kin: each image that they give is one that torchvision's could give, and as often."""

import collections

import pytest
import torch
from distributions import assert_alike, assert_frequencies
from references import assert_within_a_level, sample
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2

from torch_rocal import transforms as T
from torch_rocal.transforms._learned import POLICIES

BILINEAR = InterpolationMode.BILINEAR


def varied(height, width, dtype=torch.uint8):
    """Nearly all levels occur in it, and yet each operation changes it."""
    image = sample(height, width) // 2 + torch.randint(0, 120, (3, height, width), dtype=torch.uint8)
    return image if dtype == torch.uint8 else image / 255


def outcomes(theirs, image, name, bins, numbers):
    """What torchvision's operation `name` makes of the image at those of its magnitudes, all equally likely."""
    magnitudes_of, signed = theirs._AUGMENTATION_SPACE[name]
    magnitudes = magnitudes_of(bins, *image.shape[1:])
    values = [0.0] if magnitudes is None else [float(magnitudes[number]) for number in numbers]
    return [
        theirs._apply_image_or_video_transform(image, name, sign * value, theirs.interpolation, theirs._fill)
        for value in values
        for sign in ([1, -1] if signed else [1])
    ]


def one_operation(theirs, image, bins, numbers, names=None):
    """Pairs of an image and its weight."""
    results = [outcomes(theirs, image, name, bins, numbers) for name in names or theirs._AUGMENTATION_SPACE]
    return [(result, 1 / len(each)) for each in results for result in each]


def distinct(images):
    """The different ones, and which of those each image is."""
    known = {}
    numbers = [known.setdefault(image.tobytes(), (len(known), image))[0] for image in images.numpy()]
    return torch.stack([torch.from_numpy(image) for _, image in known.values()]), numbers


def assert_drawn_from(results, weighted):
    candidates = torch.stack([image for image, _ in weighted])
    # Images that are within a level of each other count as one.
    scale = 1 if candidates.dtype == torch.uint8 else 255
    points = candidates.flatten(1).double() * scale
    groups = (torch.cdist(points, points) <= points.shape[1] ** 0.5 / 4).int().argmax(1).tolist()
    chances = collections.Counter()
    for group, (_, weight) in zip(groups, weighted, strict=True):
        chances[group] += weight
    images, numbers = distinct(results.cpu())
    choices = torch.cdist(images.flatten(1).double() * scale, points).argmin(1).tolist()
    for image, choice in zip(images, choices, strict=True):
        assert_within_a_level(image, candidates[choice], choice)
    assert_frequencies([groups[choices[number]] for number in numbers], chances)


def many(image, count):
    return image.expand(count, -1, -1, -1)


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_the_learned_policies_are_torchvisions(policy):
    lines = v2.AutoAugment(policy)._policies
    assert POLICIES[policy.value] == tuple(tuple((name, p, bin or 0) for name, p, bin in line) for line in lines)


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_auto_augment(policy):
    arguments = (policy, BILINEAR, [0.1, 0.4, 0.8])
    image, theirs, weighted = varied(18, 21, torch.float32), v2.AutoAugment(*arguments), []
    for line in theirs._policies:
        states = [(image, 1)]
        for name, p, number in line:
            changed = [(outcomes(theirs, state, name, 10, [number]), weight) for state, weight in states]
            states = [(state, weight * (1 - p)) for state, weight in states]
            states += [(result, weight * p / len(results)) for results, weight in changed for result in results]
        weighted += [(state, weight) for state, weight in states if weight]
    assert_drawn_from(T.AutoAugment(*arguments)(many(image, 10000)), weighted)


@pytest.mark.parametrize(("bins", "dtype"), [(31, torch.uint8), (13, torch.float32)], ids=str)
def test_trivial_augment_wide(bins, dtype):
    image = varied(34, 35, dtype)
    weighted = one_operation(v2.TrivialAugmentWide(bins, BILINEAR), image, bins, range(bins))
    assert_drawn_from(T.TrivialAugmentWide(bins, BILINEAR)(many(image, 250 * bins)), weighted)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32], ids=str)
def test_rand_augment_on_each_back_end(device, dtype):
    image, fill = varied(17, 20, dtype), 77 if dtype == torch.uint8 else 0.3
    for options in ({"magnitude": 7}, {"magnitude": 4, "num_magnitude_bins": 6, "interpolation": BILINEAR}):
        theirs = v2.RandAugment(1, fill=fill, **options)
        weighted = one_operation(theirs, image, theirs.num_magnitude_bins, [theirs.magnitude])
        assert_drawn_from(T.RandAugment(1, fill=fill, **options)(many(image, 300).to(device)), weighted)


@pytest.mark.parametrize("bins", [31, 9])
def test_rand_augment_at_each_magnitude(bins):
    image = varied(17, 20)
    for magnitude in range(bins):
        weighted = one_operation(v2.RandAugment(1, magnitude, bins, BILINEAR), image, bins, [magnitude])
        assert_drawn_from(T.RandAugment(1, magnitude, bins, BILINEAR)(many(image, 300)), weighted)


def test_rand_augment_draws_its_operations_independently():
    image, theirs = varied(17, 20), v2.RandAugment(2, 7)
    weighted = [
        (second, weight * other)
        for first, weight in one_operation(theirs, image, 31, [7])
        for second, other in one_operation(theirs, first, 31, [7])
    ]
    assert_drawn_from(T.RandAugment(2, 7)(many(image, 10000)), weighted)
    assert torch.equal(T.RandAugment(0)(image), image)


def test_a_translation_by_a_whole_number_of_pixels_does_not_fall_short():
    image = varied(3, 331)  # Each magnitude is a multiple of five pixels.
    for magnitude in range(1, 31):
        weighted = one_operation(v2.RandAugment(1, magnitude, 31, BILINEAR), image, 31, [magnitude])
        assert_drawn_from(T.RandAugment(1, magnitude, 31, BILINEAR)(many(image, 100)), weighted)


@pytest.mark.parametrize(
    ("options", "size"),
    [({"severity": 10}, (18, 27)), ({"all_ops": False, "alpha": 3.0}, (17, 54))],
    ids=str,
)
def test_aug_mix_blends_with_one_of_torchvisions_operations(options, size):
    image, theirs = varied(*size, torch.float32), v2.AugMix(mixture_width=1, chain_depth=1, **options)
    names = theirs._AUGMENTATION_SPACE if theirs.all_ops else theirs._PARTIAL_AUGMENTATION_SPACE
    weighted = one_operation(theirs, image, 10, range(theirs.severity), names)
    ways = torch.stack([each for each, _ in weighted]).sub(image).flatten(1).double()
    changes = T.AugMix(mixture_width=1, chain_depth=1, **options)(many(image, 4000)).sub(image).flatten(1).double()
    shares = (changes @ ways.t() / ways.square().sum(1).clamp(min=1e-9)).clamp(0, 1)
    errors = (
        changes.square().sum(1, keepdim=True) - 2 * shares * (changes @ ways.t()) + shares**2 * ways.square().sum(1)
    )
    best = errors.argmin(1, keepdim=True)
    assert (changes - shares.gather(1, best) * ways[best[:, 0]]).abs().max() <= 1 / 255
    chosen = torch.multinomial(torch.tensor([weight for _, weight in weighted]), 4000, replacement=True)
    expected = ways[chosen] * torch.distributions.Beta(theirs.alpha, theirs.alpha).sample((4000, 1))
    assert_alike(features(changes.view(-1, *image.shape)), features(expected.view(-1, *image.shape)))


def features(changes):
    """What tells the operations apart, and their signs."""
    edges = [changes[..., 0], changes[..., -1], changes[..., 0, :], changes[..., -1, :]]
    measures = [changes, changes.abs(), changes.diff(dim=1).abs(), *edges]
    return torch.stack([each.flatten(1).mean(1) for each in measures], dim=1).round(decimals=3)


@pytest.mark.parametrize("options", [{}, {"mixture_width": 1}, {"mixture_width": 2, "chain_depth": 3}], ids=str)
def test_aug_mixs_depths_and_weights(options):
    image, theirs = varied(17, 18), v2.AugMix(**options)
    expected = torch.stack([theirs(image) for _ in range(800)])
    results = T.AugMix(**options)(many(image, 4000))
    assert results.dtype == torch.uint8
    # Whether a value that no chain changed loses a level depends on the last bit of the weights.
    changes = [torch.nn.functional.hardshrink(each.double() - image, 1) for each in (results, expected)]
    assert_alike(*map(features, changes))


def test_a_clips_frames_share_their_operations():
    clips = many(varied(17, 20), 3).expand(50, -1, -1, -1, -1)
    for transform in (T.AutoAugment(), T.RandAugment(), T.TrivialAugmentWide(), T.AugMix()):
        results = transform(clips)
        assert (results == results[:, :1]).all() and len(distinct(results[:, 0])[0]) > 10
