import torch
import torchvision

import torch_rocal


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
