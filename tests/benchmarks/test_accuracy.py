import json

import pytest
import torch
import torchvision
from pictures import jpeg

import torch_rocal
from benchmarks import accuracy


@pytest.fixture
def photos(tmp_path):
    for name in ("daisy", "other", "roses"):
        (tmp_path / name).mkdir()
        for number in range(4):
            (tmp_path / name / f"{number}.jpg").write_bytes(jpeg(40, 50, number))
    return tmp_path


def test_both_loaders_are_trained_on_and_reported(photos, capsys):
    tiny = ["--seeds=2", "--epochs=2", "--repeats=1", "--size=16", "--batch-size=6"]
    accuracy.main([str(photos), *tiny, f"--json={photos / 'results.json'}"])
    results = json.loads((photos / "results.json").read_text())
    assert results["classes"] == ["daisy", "roses"]
    assert results["photos"] == {"training": 6, "held_out": 2}
    for name, line in zip(["torch_rocal", "stock"], capsys.readouterr().out.splitlines()[-2:], strict=True):
        assert [len(run["losses"]) for run in results["loaders"][name]["runs"]] == [2, 2]
        assert line.split()[:2] == [name, f"{results['loaders'][name]['train_loss']['mean']:.3f}"]


def test_no_held_out_photo_is_trained_on(photos):
    training, held_out = accuracy.split(accuracy.make_parser().parse_args([str(photos)]))
    assert sorted([*set(training.indices), *held_out.indices]) == list(range(8))


def test_a_pretrained_model_gives_the_same_logits_through_both_loaders(data):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    size, interpolation = config["input_size"][-1], torchvision.transforms.InterpolationMode(config["interpolation"])
    steps = [
        torchvision.transforms.Resize(int(size / config["crop_pct"]), interpolation),
        torchvision.transforms.CenterCrop(size),
        torchvision.transforms.ToTensor(),
        torchvision.transforms.Normalize(config["mean"], config["std"]),
    ]
    folder = torchvision.datasets.ImageFolder(data / "photos", torchvision.transforms.Compose(steps))
    chosen = torch.utils.data.Subset(folder, range(0, len(folder), 10))

    def logits(loader):
        with torch.inference_mode():
            return torch.cat([model(images.cpu()) for images, _ in loader])

    ours = logits(torch_rocal.DataLoader(chosen, batch_size=8, require_fast_path=True))
    assert torch.equal(ours, logits(torch.utils.data.DataLoader(chosen, batch_size=8)))
    imagenet_daisy = 985
    assert ours[:4].argmax(1).mode().values == imagenet_daisy
