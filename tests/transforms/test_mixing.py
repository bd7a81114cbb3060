import pytest
import torch
from pictures import jpeg, write_folder
from torchvision.transforms import v2

from torch_rocal import DataLoader, decode, readers
from torch_rocal import transforms as T


def flat(count, device="cpu", size=(12, 17)):
    """Each image is its own number throughout."""
    return torch.arange(count, device=device).float().view(-1, 1, 1, 1).repeat(1, 3, *size)


def distance(first, second):
    """Kolmogorov and Smirnov's."""
    points = torch.cat([first, second])
    shares = [torch.searchsorted(each.sort().values, points, right=True) / len(each) for each in (first, second)]
    return (shares[0] - shares[1]).abs().max()


def test_mixup_blends_images_and_labels_alike(device):
    images, labels = torch.rand(5, 3, 9, 35, device=device), torch.arange(5, device=device)
    original = images.clone()
    mixed, soft = T.MixUp(num_classes=6)(images, labels)
    shares = soft.diagonal().view(-1, 1, 1, 1)
    torch.testing.assert_close(mixed, shares * images + (1 - shares) * images.roll(1, 0))
    torch.testing.assert_close(soft[labels, labels.roll(1)], 1 - shares.flatten())
    assert len(shares.unique()) == 5 and soft.shape == (5, 6) and images.equal(original)


def test_cutmix_pastes_one_box_of_the_image_before(device):
    mixed, soft = T.CutMix(num_classes=9)(flat(9, device), torch.arange(9, device=device))
    for number, image in enumerate(mixed):
        pasted = image == (number - 1) % 9
        assert (pasted | (image == number)).all() and pasted.equal(pasted[:1].expand(3, -1, -1))
        assert pasted[0].equal(pasted[0].any(1, keepdim=True) & pasted[0].any(0))
        assert soft[number, number - 1].item() == pytest.approx(pasted.float().mean().item(), abs=1e-6)
    assert soft.diagonal().min() < 0.9


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
@pytest.mark.parametrize("alpha", [0.2, 1.0, 6.0])
def test_shares_are_distributed_as_torchvisions(name, alpha):
    ours = getattr(T, name)(alpha=alpha, num_classes=2)(flat(20000), torch.arange(20000) % 2)[1]
    ours, theirs = torch.cat([ours[0::2, 0], ours[1::2, 1]]), getattr(v2, name)(alpha=alpha)
    draws = [theirs.make_params([flat(1)]) for _ in range(3000)]
    expected = torch.tensor([each.get("lam", each.get("lam_adjusted")) for each in draws])
    assert distance(ours.round(decimals=4), expected.round(decimals=4)) < 0.035


def test_a_tiny_alpha_leaves_each_image_nearly_whole():
    soft = T.MixUp(alpha=1e-4, num_classes=2)(flat(1000), torch.arange(1000) % 2)[1]
    assert soft.isfinite().all() and soft.amax(1).mean() > 0.99


def test_each_image_chooses_its_way_and_is_made_of_two(device):
    choice = T.RandomChoice([T.CutMix(num_classes=30), T.Identity(), T.MixUp(num_classes=30)])
    result = choice({"labels": torch.arange(30, device=device), "image": flat(30, device), "name": "a"})
    mixed, soft = result["image"], result["labels"]
    torch.testing.assert_close(mixed.mean((1, 2, 3)), soft @ torch.arange(30.0, device=device), atol=0.02, rtol=0)
    kinds = {(len(image.unique()), int(row.count_nonzero())) for image, row in zip(mixed, soft, strict=True)}
    assert kinds == {(1, 1), (1, 2), (2, 2)} and result["name"] == "a"


def test_mixing_follows_other_steps_and_takes_clips_and_soft_labels(device):
    clips = (flat(4, device)[:, None] * 20 + flat(3, device)).to(torch.uint8)
    transform = T.Compose([T.CenterCrop(8), T.MixUp(labels_getter=lambda batch: batch[2]), T.ToDtype(torch.float32)])
    mixed, _, soft = transform(clips, None, torch.eye(4, device=device))
    expected = soft @ clips[:, :, 0, 0, 0].float()
    torch.testing.assert_close(mixed, expected[..., None, None, None].expand(4, 3, 3, 8, 8), atol=0.501, rtol=0)


def test_a_loader_mixes_in_its_batch_transform_and_not_before(device, tmp_path):
    write_folder(tmp_path, [jpeg(9, 9, seed) for seed in range(4)])
    steps, mix = [T.CenterCrop(8), T.ToTensor()], T.MixUp(num_classes=4)
    [(plain, _)] = DataLoader(readers.ImageFolder(tmp_path, T.Compose(steps)), 4, device=device)
    [(mixed, soft)] = DataLoader(readers.ImageFolder(tmp_path, T.Compose(steps)), 4, device=device, batch_transform=mix)
    torch.testing.assert_close(mixed.flatten(1).cpu(), soft.cpu() @ plain.flatten(1).cpu())
    with pytest.raises(TypeError, match="batch_transform"):
        next(iter(DataLoader(readers.ImageFolder(tmp_path, T.Compose([*steps, mix])), 4, device=device)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.RandomApply([T.Gamma(), T.MixUp()])(flat(2), torch.eye(2)), "before any other kind"),
        (lambda: T.RandomOrder([T.MixUp(), T.Gamma()])(flat(2), torch.eye(2)), "before any other kind"),
        (lambda: T.MixUp(alpha=0), "alpha must be"),
        (lambda: T.CutMix(labels_getter=None), "labels_getter must be"),
        (lambda: T.MixUp()(flat(2)), "found no labels"),
        (lambda: T.MixUp()(flat(2), torch.arange(2)), "num_classes must be given"),
        (lambda: T.MixUp(num_classes=3)(flat(2), torch.eye(2)), "have 2 columns"),
        (lambda: T.MixUp(num_classes=3)(flat(2), torch.arange(3)), "each of the 2 images"),
        (lambda: T.MixUp(labels_getter=lambda batch: batch[1] + 0)(flat(2), torch.eye(2)), "own tensors"),
        (lambda: T.MixUp()(decode([jpeg(5, 6), jpeg(6, 5)], device="cpu"), torch.eye(2)), "image 0 .* 5 x 6 pixels"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
