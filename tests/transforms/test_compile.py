import pytest
import torch
from pictures import assert_same, jpeg
from torch._dynamo.testing import CompileCounterWithBackend

from torch_rocal import decode
from torch_rocal import transforms as T
from torch_rocal.transforms import functional as F

TO_FLOAT = [T.ToDtype(torch.float32, scale=True), T.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))]
TRAIN = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *TO_FLOAT])
EVERYTHING = T.Compose(
    [
        T.Resize(24, max_size=40),
        T.RandomCrop(20, 2, True),
        T.CenterCrop(18),
        T.RandomVerticalFlip(),
        *TO_FLOAT,
        T.Pad(1),
    ]
)

pytestmark = pytest.mark.parametrize("device", ["cpu", *["gpu"] * torch.cuda.is_available()], indirect=True)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def ragged(device, number):
    return decode([jpeg(30 + 7 * number + index, 60 - 9 * index + number) for index in range(3)], device=device)


def dense(device, number):
    return torch.randint(256, (4, 3, 30 + 7 * number, 50 - number), dtype=torch.uint8, device=device)


@pytest.mark.parametrize("make", [ragged, dense])
@pytest.mark.parametrize("transform", [TRAIN, EVERYTHING], ids=["train", "everything"])
def test_one_graph_serves_all_sizes_and_gives_the_eager_result(device, make, transform):
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(transform, backend=counter, fullgraph=True)
    for number in range(4):
        images = make(device, number)
        if make is dense:
            torch._dynamo.mark_dynamic(images, [2, 3])
        torch.manual_seed(number)
        expected = transform(images)
        torch.manual_seed(number)
        assert_same(compiled(images), expected.cpu())
    assert counter.frame_count == 1


def test_ragged_results_and_functions(device):
    def steps(images):
        return F.horizontal_flip(T.Compose([T.Resize(20), *TO_FLOAT])(F.crop(images, 1, 2, [9, 12, 20], 15)))

    compiled = torch.compile(steps, backend="aot_eager", fullgraph=True)
    assert_same(compiled(ragged(device, 0)), [image.cpu() for image in steps(ragged(device, 0))])


def test_inductor_with_a_model_draws_afresh_at_each_call_and_each_use(device):
    model, validate = torch.nn.Conv2d(3, 4, 3).to(device), T.Compose([T.Resize(20), T.CenterCrop(16), *TO_FLOAT])
    counter = CompileCounterWithBackend("inductor")

    @torch.compile(backend=counter, fullgraph=True)
    def step(images):
        return model(TRAIN(images)), model(TRAIN(images)), model(validate(images))

    first, twin, fixed = step(ragged(device, 0))
    second, _, _ = step(ragged(device, 0))
    assert not torch.allclose(first, twin) and not torch.allclose(first, second)
    torch.testing.assert_close(fixed, model(validate(ragged(device, 0))), atol=1e-2, rtol=0)  # Convolutions use TF32.
    step(ragged(device, 1))[0].sum().backward()
    assert model.weight.grad.abs().sum() > 0 and counter.frame_count == 1


FAMILIES = {
    "colour": [
        T.ColorJitter(0.4, 0.4, 0.4, 0.1),
        T.RandomPhotometricDistort(),
        T.RandomSolarize(9),
        T.RandomGrayscale(),
    ],
    "summary": [T.RandomEqualize(), T.RandomAutocontrast(), T.Grayscale(), T.RGB()],
    "filter": [T.GaussianBlur(5), T.RandomAdjustSharpness(2), T.BoxBlur(), T.JPEG((10, 50))],
    "warp": [T.RandomAffine(20, (0.1, 0.1), (0.9, 1.1), 5), T.RandomPerspective(), T.ElasticTransform(sigma=1.0)],
    "scale": [
        T.RandomZoomOut(),
        T.RandomRotation(30, expand=True),
        T.ScaleJitter((30, 30), (0.5, 1)),
        T.RandomResize(9, 20),
    ],
    "effect": [T.GaussianNoise(), T.Rain(), T.ColorTwist(hue=(0, 9)), T.FishEye(), *TO_FLOAT, T.RandomErasing()],
    "policy": [T.AutoAugment(), T.TrivialAugmentWide(), T.AugMix(mixture_width=2, chain_depth=1)],
    "container": [T.RandomApply([T.RandomChoice([T.CenterCrop(9), T.RandomOrder([T.Gamma(), T.Hue()])])])],
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("make", [ragged, dense])
def test_each_family_compiles_once_and_gives_the_eager_result(device, make, family):
    transform = T.Compose([*FAMILIES[family], T.Resize((12, 12))])
    test_one_graph_serves_all_sizes_and_gives_the_eager_result(device, make, transform)


def test_inductor_compiles_views_mixing_and_functions(device):
    views = T.Views(
        [T.Compose([TRAIN, T.RandomErasing()]), T.Compose([T.TrivialAugmentWide(), T.RandomAffine(9), TRAIN])]
    )
    mix = T.RandomChoice([T.CutMix(num_classes=3), T.MixUp(num_classes=3)])

    def step(images, labels, factors):
        first, second = views(F.rotate(F.adjust_contrast(images, factors), 30.0))
        return first, *mix(second, labels)

    inputs = ragged(device, 0), torch.arange(3, device=device), torch.tensor([0.5, 1, 2])
    with torch._inductor.config.patch(fallback_random=True):
        torch.manual_seed(1)
        results = torch.compile(step, fullgraph=True)(*inputs)
    torch.manual_seed(1)
    torch.testing.assert_close(results, step(*inputs))
