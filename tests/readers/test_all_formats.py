"""Order, sharding, resuming and the error policy, for every reader of encoded images."""

import pickle
import shutil

import pytest
import torch
from archives import write_recordio, write_tfrecord, write_webdataset
from loading import assert_equal, augment, images_of, order_of
from pictures import assert_same, encode, jpeg, picture, write_folder
from stores import write_caffe, write_caffe2
from tables import write_parquet

import torch_rocal
from torch_rocal import DataLoader, DecodeError, readers

COUNT = 23
FILES = [jpeg(18 + n % 7 * 3, 20 + n % 5 * 4, n) if n % 9 else encode(picture(19, 17, n), "BMP") for n in range(COUNT)]


def write_images(folder, files, labels, shards):
    write_folder(folder, files)
    return folder


def write_list(folder, files, labels, shards):
    paths = [path.relative_to(folder) for path in write_folder(folder, files)]
    (folder / "list.txt").write_text("".join(f"{path} {label}\n" for path, label in zip(paths, labels, strict=True)))
    return folder / "list.txt"


WRITERS = {
    "ImageFolder": write_images,
    "FileList": write_list,
    "WebDataset": write_webdataset,
    "TFRecord": write_tfrecord,
    "RecordIO": write_recordio,
    "CaffeLMDB": write_caffe,
    "Caffe2LMDB": write_caffe2,
    "Parquet": write_parquet,
}
TESTED_BY_THEMSELVES = {
    "Audio",
    "Coco",
    "Yolo",
    "Segmentation",
    "Cifar10",
    "Numpy",
    "External",
    "Video",
    "FrameSequence",
}  # Their samples are of other kinds.


@pytest.fixture(params=WRITERS)
def make(request, tmp_path):
    def make(files=FILES, folder="data", transform=None):
        (tmp_path / folder).mkdir()
        path = WRITERS[request.param](tmp_path / folder, files, list(range(len(files))), 3)
        return getattr(readers, request.param)(path, transform=transform or augment())

    return make


def load(reader, batch_size=4, **options):
    return DataLoader(reader, batch_size, **{"device": "cpu", "seed": 5} | options)


def test_no_reader_is_left_out():
    assert set(readers.__all__) == WRITERS.keys() | TESTED_BY_THEMSELVES


def test_batches_are_a_folders(make, device, tmp_path):
    folder = readers.ImageFolder(write_images(tmp_path / "folder", FILES, None, 1), augment())
    loader = load(make(), 12, device=device, require_fast_path=True)
    assert_equal(list(loader), list(load(folder, 12)))
    assert loader.stats()["decoded_on_host"] == 3 and "Samples: fast path" in loader.explain()


def test_ranks_share_out_one_shuffled_epoch(make):
    reader = make()
    whole = list(load(reader, shuffle=True))
    assert order_of(whole) != sorted(order_of(whole)) == list(range(COUNT))
    assert max(order_of(whole[:2])) - min(order_of(whole[:2])) > COUNT // 2
    places = []
    for rank in range(5):  # More than there are shards.
        own = list(load(reader, 2, shuffle=True, rank=rank, world_size=5, even_shards=False))
        places.append([order_of(whole).index(label) for label in order_of(own)])
        assert len(places[-1]) == len(range(rank, COUNT, 5))
        if not isinstance(reader, readers.Parquet):  # Its ranks get whole row groups.
            assert order_of(own) == order_of(whole)[rank::5] and images_of(own).equal(images_of(whole)[rank::5])
    assert sorted(place for own in places for place in own) == list(range(COUNT))


def test_a_state_resumes_on_a_copy_of_the_data_elsewhere_and_on_no_other(make, tmp_path):
    loader = load(make(), shuffle=True)
    batches = iter(loader)
    next(batches), next(batches)
    state, rest = loader.state_dict(), list(batches)
    shutil.rmtree(tmp_path / "data")
    resumed = load(make(folder="moved"), 3, shuffle=True, seed=9)
    resumed.load_state_dict(state)
    again = list(resumed)
    assert order_of(again) == order_of(rest) and images_of(again).equal(images_of(rest))
    with pytest.raises(ValueError, match="different dataset"):
        load(make(FILES[1:], "other"), shuffle=True).load_state_dict(state)


def test_a_bad_image_follows_the_policy_and_is_named(make, tmp_path):
    reader = make([*FILES[:5], FILES[5][:200], *FILES[6:]])
    with pytest.raises(DecodeError, match=str(tmp_path)):
        list(load(reader))
    for policy, count in (("skip", COUNT - 1), ("replace", COUNT)):
        loader = load(reader, on_error=policy)
        with pytest.warns(UserWarning):
            labels = order_of(loader)
        assert len(labels) == count and set(labels) == set(range(COUNT)) - {5} and len(loader.errors) == 1


def test_data_that_vanishes_gives_errors(make, tmp_path):
    reader = make()
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(DecodeError, match="No such file"):
        list(load(reader))


def test_the_stock_loader_and_joined_readers_give_the_same_samples(make, tmp_path):
    reader = pickle.loads(pickle.dumps(make(transform=torch_rocal.transforms.CenterCrop(8))))
    expected = images_of(load(reader))
    stock = torch.utils.data.DataLoader(reader.shuffle(1), 5, num_workers=2, collate_fn=torch_rocal.collate)
    batches = [(torch_rocal.decode(encoded, device="cpu"), labels) for encoded, labels in stock]
    assert sorted(order_of(batches)) == list(range(COUNT))
    assert_same(images_of(batches), expected[order_of(batches)])
    folder = readers.ImageFolder(write_images(tmp_path / "folder", FILES, None, 1), reader.transform)
    batches = list(load(reader + folder, shuffle=True))
    assert sorted(order_of(batches)) == sorted([*range(COUNT)] * 2)
    assert_same(images_of(batches), expected[order_of(batches)])


def test_negative_indices_count_from_the_end(make):
    reader = make()
    assert order_of(load(reader, sampler=[-1, 3, -COUNT])) == [COUNT - 1, 3, 0]
    ahead, behind = (load(torch.utils.data.Subset(reader, [index])) for index in (COUNT - 2, -2))
    assert ahead.state_dict()["dataset"] == behind.state_dict()["dataset"]
