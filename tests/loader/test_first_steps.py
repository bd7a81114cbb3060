"""What a new user is told."""

import pytest
import torch
from pictures import jpeg

import torch_rocal
from torch_rocal import readers
from torch_rocal import transforms as T


def test_the_stock_loader_without_our_collate_names_the_remedy():
    with pytest.raises(TypeError, match=r"collate_fn=torch_rocal\.collate"):
        next(iter(torch.utils.data.DataLoader(readers.External([jpeg(8, 8, 0)]))))


def test_explain_shows_a_transform_as_it_was_written(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(8, 8, 0))
    reader = readers.ImageFolder(tmp_path, T.Compose([T.Resize(4), T.ToTensor()]))
    assert torch_rocal.DataLoader(reader, device="cpu").explain().count("Compose(") == 1
