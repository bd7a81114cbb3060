import pytest
import torch
from pictures import assert_same, jpeg
from torchvision.transforms import v2

from torch_rocal import ImageBatch, decode
from torch_rocal import transforms as T


def test_lambda_is_called_with_each_image(device):
    batch = decode([jpeg(5, 7), jpeg(6, 4)], device=device)
    step = T.Lambda(lambda image: image.transpose(1, 2)[:1].float())
    assert_same(step(batch), [step.lambd(image).cpu() for image in batch])
    assert step(batch.to_padded()).shape == (2, 1, 7, 6) and step(batch[0]).shape == (1, 7, 5)
    images = torch.arange(1, 3, device=device).view(2, 1, 1, 1).expand(2, 1, 4, 4)
    shortened = T.Lambda(lambda image: image[:, : int(image.max())])(images)
    assert isinstance(shortened, ImageBatch) and shortened.sizes.tolist() == [[1, 4], [2, 4]]
    with pytest.raises(TypeError, match="must return an image"):
        T.Lambda(torch.sum)(batch)


def test_linear_transformation_is_torchvisions(device):
    matrix, mean, images = torch.randn(24, 24), torch.rand(24), torch.rand(5, 3, 2, 4)
    result = T.LinearTransformation(matrix, mean)(images.to(device))
    torch.testing.assert_close(result.cpu(), v2.LinearTransformation(matrix, mean)(images))
    with pytest.raises(ValueError, match="24 values"):
        T.LinearTransformation(matrix, mean)(images[:, :1])
    with pytest.raises(ValueError, match="must be square"):
        T.LinearTransformation(matrix[:5], mean)


@pytest.mark.parametrize("count", [1, 4, 13])
def test_temporal_subsampling_is_torchvisions(device, count):
    clips = torch.rand(2, 10, 3, 2, 2)
    assert T.UniformTemporalSubsample(count)(clips.to(device)).cpu().equal(v2.UniformTemporalSubsample(count)(clips))
