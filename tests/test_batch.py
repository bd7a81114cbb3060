import pytest
import torch
from pictures import assert_same, jpeg, pillow_pixels
from torch.utils import _pytree as pytree

from torch_rocal import decode
from torch_rocal import transforms as T

FILES = [jpeg(10, 31), jpeg(23, 6), jpeg(1, 1)]


def test_sizes_and_indexing(device):
    batch = decode(FILES, device=device)
    assert (len(batch), batch.dtype, batch.sizes.tolist()) == (3, torch.uint8, [[10, 31], [23, 6], [1, 1]])
    assert_same([batch[-2]], [pillow_pixels(FILES[1])])
    with pytest.raises(IndexError):
        batch[3]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.int64])
def test_padding_is_zero_below_and_to_the_right(device, dtype):
    expected = torch.zeros(3, 3, 23, 31, dtype=dtype)
    for padded, file in zip(expected, FILES, strict=True):
        pixels = pillow_pixels(file)
        padded[:, : pixels.shape[1], : pixels.shape[2]] = pixels
    assert_same(T.ToDtype(dtype)(decode(FILES, device=device)).to_padded(), expected)


def test_it_is_a_pytree_of_tensors():
    batch = decode(FILES, device="cpu")
    copy = pytree.tree_map(torch.clone, {"images": batch})["images"]
    assert copy[0].data_ptr() != batch[0].data_ptr()
    assert_same(copy, batch)
