"""The functions of colour, tone and detail, against torchvision's tensor kernels."""

import math

import pytest
import torch
from distributions import assert_alike
from pictures import assert_same
from references import DTYPES, assert_within_a_level, check, ragged, sample, white, widened
from torchvision.transforms.v2 import functional as V

from torch_rocal.transforms import functional as F


def between(name, low, high, *special):
    return lambda rng, image: {name: rng.choice([rng.uniform(low, high)] * 2 * len(special) + [*special])}


def nothing(rng, image):
    return {}


DRAWS = {
    "adjust_brightness": between("brightness_factor", 0, 2.5, 0, 1),
    "adjust_contrast": between("contrast_factor", 0, 2.5, 0, 1),
    "adjust_saturation": between("saturation_factor", 0, 2.5, 0, 1),
    "adjust_sharpness": between("sharpness_factor", 0, 2.5, 0, 1),
    "adjust_hue": between("hue_factor", -0.5, 0.5, -0.5, 0, 0.5),
    "adjust_gamma": lambda rng, image: between("gamma", 0.1, 3, 0)(rng, image) | {"gain": rng.choice([1, 0.7, 1.4])},
    "posterize": lambda rng, image: {"bits": rng.randint(0, 8)},
    "permute_channels": lambda rng, image: {"permutation": rng.sample(range(len(image)), len(image))},
    "grayscale_to_rgb": nothing,
}


def theirs(name):
    return lambda image, **arguments: getattr(V, name)(widened(image), **arguments)


@pytest.mark.parametrize("name", DRAWS)
def test_colour_functions(device, name):
    check(getattr(F, name), theirs(name), DRAWS[name], device)


@pytest.mark.parametrize("name", ["invert", "autocontrast", "equalize"])
def test_functions_that_apply_to_chosen_images(device, name):
    def reference(image, where):
        return theirs(name)(image) if where else image

    check(getattr(F, name), reference, lambda rng, image: {"where": rng.random() < 0.8}, device)


@pytest.mark.parametrize("channels", [1, 3])
def test_rgb_to_grayscale(device, channels):
    options = {"num_output_channels": channels}
    check(F.rgb_to_grayscale, theirs("rgb_to_grayscale"), nothing, device, fixed=lambda rng, image: options)


def test_solarize(device):
    def draw(rng, image):  # A level that the image has, before it was rounded to the image's type.
        level = round(rng.choice(image.flatten().tolist()) * 255 / white(image.dtype))
        return {"threshold": level / 255 * white(image.dtype), "where": rng.random() < 0.8}

    check(F.solarize, lambda image, threshold, where: V.solarize(image, threshold) if where else image, draw, device)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_summaries_take_in_all_parts_of_a_large_image(device, dtype):
    image = sample(130, 170) // 4 + 64
    image[:, 64:] += 30
    image[0, -1, -1], image[1, 70, 100], image[2, 0, -1] = 255, 0, 230
    images = [V.to_dtype(each, dtype, scale=True) for each in (sample(5, 6), image)]
    for name, arguments in [("adjust_contrast", (0.1,)), ("autocontrast", ()), ("equalize", ())]:
        for result, source in zip(getattr(F, name)(ragged(images, device), *arguments), images, strict=True):
            assert_within_a_level(result, getattr(V, name)(source, *arguments), name)


def test_flat_and_two_toned_images(device):
    images = torch.tensor([0, 77, 255, 255], dtype=torch.uint8).view(4, 1, 1, 1).repeat(1, 3, 20, 30)
    images[3, :2, :15] = 9
    for batch in (images, images / 255):
        for name, arguments in [("autocontrast", ()), ("equalize", ()), ("adjust_hue", (0.3,)), ("adjust_gamma", (0,))]:
            result = getattr(F, name)(batch.to(device), *arguments)
            assert_within_a_level(result, getattr(V, name)(batch, *arguments), name)


def test_floats_outside_the_unit_range_are_clamped_where_torchvision_clamps(device):
    image = sample(9, 11, torch.float32) * 4 - 2
    calls = {
        "adjust_brightness": (0.7,),
        "adjust_contrast": (0.7,),
        "adjust_saturation": (0.7,),
        "adjust_sharpness": (0.7,),
        "autocontrast": (),
        "invert": (),
        "solarize": (0.2,),
        "posterize": (3,),
        "rgb_to_grayscale": (),
        "gaussian_blur": ([3, 3],),
    }
    for name, arguments in calls.items():
        assert_within_a_level(getattr(F, name)(image.to(device), *arguments), getattr(V, name)(image, *arguments), name)


def blurred(image, kernel_size, sigma=None):
    """Torchvision refuses a kernel that reaches beyond one reflection, so it is given as many as it needs."""
    across, down = (side // 2 for side in kernel_size)
    for axis, reach in [(1, down), (2, across)]:
        length = image.shape[axis]
        phases = torch.arange(-reach, length + reach) % max(2 * length - 2, 1)
        image = image.index_select(axis, torch.where(phases < length, phases, 2 * length - 2 - phases))
    result = V.gaussian_blur(widened(image), kernel_size, sigma)
    return result[:, down : result.shape[1] - down, across : result.shape[2] - across]


def test_gaussian_blur(device):
    check(
        F.gaussian_blur,
        blurred,
        lambda rng, image: {"sigma": [rng.uniform(0.1, 3), rng.uniform(0.1, 3)]},
        device,
        fixed=lambda rng, image: {"kernel_size": [rng.choice([1, 3, 5, 9]), rng.choice([1, 3, 5, 9])]},
    )


def test_gaussian_blur_with_long_kernels_and_each_form_of_sigma(device):
    images = torch.stack([sample(34, 40, seed=seed) for seed in range(2)])
    for sides, sigma in [([25, 27], 9.0), ([53, 3], [20.0]), ([27, 51], None), ([41, 41], [0.3, 12.0])]:
        result = F.gaussian_blur(images.to(device), sides, sigma)
        assert_within_a_level(result, V.gaussian_blur(images, sides, sigma), sides)
    expected = torch.stack([V.gaussian_blur(images[0], 7, 0.5), V.gaussian_blur(images[1], 7, 2.0)])
    assert_within_a_level(F.gaussian_blur(images.to(device), 7, torch.tensor([[0.5], [2.0]])), expected)


def test_erase(device):
    def draw(rng, image):
        _, height, width = image.shape
        return dict(zip("ijhw", [rng.randrange(side) for side in (height, width, height + 2, width + 2)], strict=True))

    def values(rng, image):
        drawn = [rng.random() * white(image.dtype) for _ in range(rng.choice([1, len(image)]))]
        return {"v": torch.tensor(drawn).view(-1, 1, 1)}

    check(F.erase, theirs("erase"), draw, device, fixed=values)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_jpeg(device):
    check(F.jpeg, V.jpeg, lambda rng, image: {"quality": rng.randint(1, 100)}, device, dtypes=DTYPES[:1])


def largest_gap_from_normal(values):
    shares = torch.special.ndtr(values.flatten().double().sort().values.cpu())
    return (shares - torch.linspace(0, 1, len(shares))).abs().max() * math.sqrt(len(shares))


def assert_independent_normals(noise):
    """Between samples, channels, rows and columns."""
    assert largest_gap_from_normal(noise) < 2
    for axis, length in enumerate(noise.shape):
        products = noise.narrow(axis, 0, length - 1) * noise.narrow(axis, 1, length - 1)
        assert products.mean().abs() * math.sqrt(products.numel()) < 4


def test_gaussian_noise_is_normal_and_independent(device):
    means, sigmas = torch.tensor([0.0, 0.2, -0.3]), torch.tensor([0.1, 0.5, 0.02])
    images = torch.stack([sample(45, 61, torch.float32)] * 3)
    noise = F.gaussian_noise(images.to(device), means, sigmas, clip=False).cpu() - images
    assert_independent_normals((noise - means.view(3, 1, 1, 1)) / sigmas.view(3, 1, 1, 1))
    assert_independent_normals(F.gaussian_noise(torch.zeros(2, 2, 3, 20, 20, device=device), 0, 1, clip=False))


@pytest.mark.parametrize("clip", [True, False])
def test_gaussian_noise_is_rounded_and_clipped_as_in_torchvision(device, clip):
    for dtype in DTYPES:
        for level, mean, sigma in [(128, 0.002, 0.004), (245, 0.02, 0.1)]:
            image = V.to_dtype(torch.full((3, 48, 48), level, dtype=torch.uint8), dtype, scale=True)
            ours = F.gaussian_noise(image.to(device), mean, sigma, clip).cpu()
            expected = V.gaussian_noise(widened(image), mean, sigma, clip).to(dtype)
            assert ours.dtype == dtype
            assert_alike(ours.flatten(), expected.flatten(), (dtype, level))


def test_erasing_with_noise_fills_the_box_alone(device):
    images = torch.full((2, 3, 40, 50), 9.0, device=device)
    result = F.erase(images, 3, 5, 33, 41, "random")
    assert_independent_normals(result[..., 3:36, 5:46])
    result[..., 3:36, 5:46] = 9
    assert torch.equal(result, images)


@pytest.mark.parametrize("size", [(1, 1), (4, 7), (5, 6)])
def test_five_and_ten_crops(device, size):
    for dtype in DTYPES:
        images = [sample(*each, dtype) for each in [(5, 7), (8, 10), (10, 12)]]
        for name, options in [("five_crop", {}), ("ten_crop", {}), ("ten_crop", {"vertical_flip": True})]:
            views = getattr(F, name)(ragged(images, device), size, **options)
            expected = zip(*[getattr(V, name)(image, size, **options) for image in images], strict=True)
            for view, wanted in zip(views, expected, strict=True):
                assert_same(view, wanted)


def test_five_crops_of_other_forms_of_batch(device):
    clips = torch.stack([sample(6, 9, seed=seed) for seed in range(4)]).unflatten(0, (2, 2))
    for batch in (clips, clips[0], clips[0, 0], clips[0, :0]):
        assert_same(F.five_crop(batch.to(device), 4), V.five_crop(batch, [4]))
    with pytest.raises(ValueError, match="image 0"):
        F.five_crop(clips.to(device), (7, 4))


IMAGES = torch.zeros(3, 3, 8, 8, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.adjust_brightness(IMAGES, -0.1), "brightness_factor"),
        (lambda: F.adjust_contrast(IMAGES, [1, math.nan, 1]), "contrast_factor"),
        (lambda: F.adjust_saturation(IMAGES, [1, 1]), "each of the 3 images"),
        (lambda: F.adjust_hue(IMAGES, [0, 0, 0.6]), "hue_factor"),
        (lambda: F.adjust_gamma(IMAGES, torch.ones(3, requires_grad=True)), "gamma requires grad"),
        (lambda: F.adjust_sharpness(torch.zeros(2, 8, 8), 1), "one or three channels"),
        (lambda: F.posterize(IMAGES, 9), "bits"),
        (lambda: F.posterize(IMAGES, 2.5), "bits"),
        (lambda: F.solarize(IMAGES.float(), 128), "threshold"),
        (lambda: F.invert(IMAGES, [True, False]), "where"),
        (lambda: F.permute_channels(IMAGES, [0, 1]), "permutation"),
        (lambda: F.permute_channels(IMAGES, [0, 1, 3]), "permutation"),
        (lambda: F.permute_channels(IMAGES, [0, 1.5, 2]), "permutation"),
        (lambda: F.rgb_to_grayscale(IMAGES, 2), "num_output_channels"),
        (lambda: F.gaussian_blur(IMAGES, 4), "kernel_size"),
        (lambda: F.gaussian_blur(IMAGES, 3, 0), "sigma"),
        (lambda: F.gaussian_noise(IMAGES, sigma=-1), "sigma"),
        (lambda: F.erase(IMAGES, -1, 0, 2, 2, 0), "i must"),
        (lambda: F.erase(IMAGES, 0, 0, 2, 2, [1, 2]), "2 values"),
        (lambda: F.erase(IMAGES, 0, 0, 2, 2, torch.zeros(3, 2, 2)), "one for each channel"),
        (lambda: F.erase(IMAGES, 0, 0, 2, 2, torch.ones(3, requires_grad=True)), "v requires grad"),
        (lambda: F.jpeg(IMAGES, 0), "quality"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
