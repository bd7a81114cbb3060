import numpy as np
import pytest
import torch
from loading import assert_equal, augment, images_of, labels_of, order_of
from pictures import assert_same, encode, picture, pillow_pixels, write_folder

import torch_rocal
from torch_rocal import DataLoader, DecodeError, readers
from torch_rocal import transforms as T

COUNT = 9


def write_both(root, *, dense=False, layout="HWC"):
    """The same pictures as BMP files, and as arrays in `root/arrays`. Every third is grey."""
    sizes = [(12, 10) if dense else (9 + n, 16 - n) for n in range(COUNT)]
    pictures = [picture(*size, n, "RGB" if n % 3 else "L") for n, size in enumerate(sizes)]
    (root / "arrays").mkdir()
    for number, image in enumerate(pictures):
        array = np.atleast_3d(np.array(image))
        np.save(root / "arrays" / f"{number}.npy", array if layout == "HWC" else array.transpose(2, 0, 1))
    return write_folder(root / "files", [encode(image, "BMP") for image in pictures])


def arrays(root, transform=None, layout="HWC"):
    return readers.Numpy(root / "arrays", transform, layout=layout)


class OneByOne(torch.utils.data.Dataset):
    def __init__(self, reader):
        self.reader = reader

    def __len__(self):
        return len(self.reader)

    def __getitem__(self, index):
        return self.reader[index]


@pytest.mark.parametrize(("dense", "layout"), [(False, "HWC"), (False, "CHW"), (True, "HWC"), (True, "CHW")])
def test_arrays_get_the_draws_and_pixels_of_encoded_images(tmp_path, device, dense, layout):
    write_both(tmp_path, dense=dense, layout=layout)
    steps = T.Compose([augment(), T.ColorJitter(0.4, 0.4), T.ToDtype(torch.float32, scale=True)])
    options = {"shuffle": True, "seed": 3, "device": device, "memory_format": torch.channels_last}
    batches = list(DataLoader(arrays(tmp_path, steps, layout), 5, **options))
    assert_equal(batches, list(DataLoader(readers.ImageFolder(tmp_path / "files", steps), 5, **options)))
    assert batches[0][0].is_contiguous(memory_format=torch.channels_last) and batches[0][0].device == device


@pytest.mark.parametrize("mode", ["RGB", "BGR", "GRAY"])
@pytest.mark.parametrize("dense", [False, True])
def test_the_mode_gives_pillows_pixels(tmp_path, hardware, mode, dense):
    files = write_both(tmp_path, dense=dense)
    [(images, _)] = DataLoader(arrays(tmp_path), COUNT, mode=mode, device=hardware)
    assert isinstance(images, torch.Tensor if dense else torch_rocal.ImageBatch)
    assert_same(images, [pillow_pixels(file, mode) for file in files])


def test_a_mode_that_cannot_apply_is_refused(tmp_path):
    np.save(tmp_path / "0.npy", np.zeros((4, 4, 3), np.float32))
    for layout, kind in [("HWC", "has 3 channels of float32"), (None, "is a plain array")]:
        with pytest.raises(ValueError, match=rf"mode='BGR' .*0\.npy {kind}"):
            list(DataLoader(readers.Numpy(tmp_path, layout=layout), mode="BGR", device="cpu"))


@pytest.mark.parametrize(("dense", "workers"), [(False, 0), (True, 1)])
def test_single_samples_give_the_same_batches(tmp_path, hardware, dense, workers):
    write_both(tmp_path, dense=dense)
    reader = arrays(tmp_path, T.RandomHorizontalFlip())
    loader = DataLoader(OneByOne(reader), 4, seed=1, num_workers=workers, device=hardware, require_fast_path=True)
    for (images, labels), (wanted, wanted_labels) in zip(
        loader, DataLoader(reader, 4, seed=1, device="cpu"), strict=True
    ):
        assert type(images) is type(wanted) and labels.tolist() == wanted_labels.tolist()
        assert_same(images, list(wanted))
    assert "9 so far were arrays" in loader.explain() and "read_image" not in loader.explain()


def test_the_stock_loader_carries_arrays_beside_files(tmp_path, hardware):
    files = write_both(tmp_path)
    both = arrays(tmp_path) + readers.ImageFolder(tmp_path / "files")
    [(encoded, _)] = torch.utils.data.DataLoader(both, 2 * COUNT, num_workers=1, collate_fn=torch_rocal.collate)
    images = torch_rocal.decode(encoded, device=hardware, mode="BGR")
    assert_same(images, [pillow_pixels(file, "BGR") for file in files * 2])
    assert both[1][0].size == (15, 10)
    assert_same([T.CenterCrop(4)(both[1][0].convert("L")).decode()], [pillow_pixels(files[1], "GRAY")[:, 3:7, 6:10]])


def test_a_batch_may_mix_arrays_and_files(tmp_path, device):
    write_both(tmp_path)
    folder = readers.ImageFolder(tmp_path / "files", augment())
    loader = DataLoader(arrays(tmp_path, augment()) + folder, 6, True, seed=2, device=device)
    assert_equal(list(loader), list(DataLoader(folder + folder, 6, True, seed=2, device=device)))
    stats = loader.stats()
    assert (stats["raw_samples"], stats["decoded_on_host"], stats["decoded_on_device"]) == (COUNT, COUNT, 0)
    assert "native threads read the files" in loader.explain() and "no decoder" in loader.explain()
    assert "native threads" not in DataLoader(arrays(tmp_path), device=device).explain()


def test_views_that_change_nothing_share_no_memory(tmp_path):
    write_both(tmp_path, dense=True, layout="CHW")
    reader = arrays(tmp_path, T.Views([T.Identity(), T.Identity()]), "CHW")
    [((first, second), _)] = DataLoader(reader, COUNT, device="cpu")
    assert torch.equal(first, second) and first.data_ptr() != second.data_ptr()


def test_ranks_and_a_resumed_loader_see_the_same_epoch(tmp_path):
    write_both(tmp_path)

    def loader(size, **options):
        return DataLoader(arrays(tmp_path, augment()), size, True, seed=5, device="cpu", **options)

    whole = list(loader(2))
    assert sorted(order_of(whole)) == list(range(COUNT)) != order_of(whole)
    for rank in range(2):
        assert_equal(images_of(loader(3, rank=rank, world_size=2, even_shards=False)), images_of(whole)[rank::2])
    first, second = loader(2), loader(2)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert_equal(list(second), whole[1:])


@pytest.mark.filterwarnings("ignore:.*listed in loader.errors")
@pytest.mark.parametrize(("dense", "layout"), [(False, "HWC"), (True, "HWC"), (False, None)])
def test_bad_arrays_follow_the_error_policy(tmp_path, hardware, dense, layout):
    write_both(tmp_path, dense=dense)
    good = [images[0].cpu() for images, _ in DataLoader(arrays(tmp_path, layout=layout), device="cpu")]
    for number in (1, 3, 4, 5):
        (tmp_path / "arrays" / f"{number}.npy").write_bytes(b"bad")
    reader = arrays(tmp_path, layout=layout)
    (tmp_path / "arrays" / "7.npy").unlink()
    with pytest.raises(DecodeError, match=r"1\.npy: not a \.npy file"):
        list(DataLoader(reader, 3, device=hardware))
    for policy, sizes in [("skip", [2, 2]), ("replace", [3, 3, 3])]:
        loader = DataLoader(reader, 3, device=hardware, on_error=policy)
        batches = list(loader)
        assert list(map(len, labels_of(batches))) == sizes and set(order_of(batches)) == {0, 2, 6, 8}
        assert [error.sample[-5] for error in loader.errors] == list("13457")
        for images, labels in batches:
            assert_same(images, [good[label] for label in labels])
            assert len({image.data_ptr() for image in images}) == len(images)
