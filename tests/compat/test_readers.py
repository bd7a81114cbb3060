"""The readers and decoders of images and arrays."""

import gzip

import numpy as np
import pytest
import torch
from archives import example, tar_bytes, tf_record, write_recordio
from caffe import BYTE, INT32, AnnotatedDatum, TensorProtos, encoded_datum, encoded_tensors, write_lmdb
from pictures import pillow_image
from rocal import assert_near, build, coordinates, decoded, samples, windows

from torch_rocal.compat import fn, types
from torch_rocal.compat.plugin import pytorch, tf

LABELS = [5, 1, 8, 2]
KEYS = {"image/encoded": "picture", "image/class/label": "kind", "image/filename": "name"}
SIDES = ("xmin", "ymin", "xmax", "ymax")


def names_of(pipe):
    return pipe.get_image_name(pipe.get_image_name_length(np.zeros(pipe._batch_size, np.int32))).decode()


def write_records(folder, records):
    (folder / "any name").write_bytes(b"".join(tf_record(example(each)) for each in records))
    return folder


def as_list(folder, files):
    for number, file in enumerate(files):
        (folder / f"{number}.jpg").write_bytes(file)
    (folder / "list.txt").write_text("".join(f"{number}.jpg {label}\n" for number, label in enumerate(LABELS)))
    return fn.readers.file(file_root=folder, file_list=folder / "list.txt")[0]


def as_tfrecord(folder, files):
    write_records(folder, [{"picture": [files[n]], "kind": [LABELS[n]], "name": [b"n%d" % n]} for n in range(4)])
    return fn.readers.tfrecord(folder, KEYS, dict.fromkeys(KEYS))["image/encoded"]


def as_webdataset(folder, files):
    members = [
        [(f"k{n}.JPEG", files[n]), (f"k{n}.cls", b"%d" % LABELS[n]), (f"k{n}.json", b"[ %d]" % n)] for n in range(4)
    ]
    (folder / "0.tar").write_bytes(tar_bytes([each for sample in members for each in sample][:-1]))
    return fn.readers.webdataset(
        folder, ext=[{"JPEG", "json", "cls"}], missing_components_behavior=types.MISSING_COMPONENT_EMPTY
    )


STORES = {
    "0.jpg1.jpg": as_list,
    "n0n1n2n3": as_tfrecord,
    "k0k1k2k3": as_webdataset,
    "00000000_0": lambda folder, files: fn.readers.caffe(write_lmdb(folder, map(encoded_datum, files, LABELS)))[0],
    "00000000_00": lambda folder, files: fn.readers.caffe2(write_lmdb(folder, map(encoded_tensors, files, LABELS)))[0],
    "shard-0000.rec": lambda folder, files: fn.readers.mxnet(write_recordio(folder, files, LABELS, 2)),
}


@pytest.mark.parametrize("names", STORES)
def test_each_format_gives_its_images_labels_and_names(names, tmp_path, files, photos):
    pipe = build(lambda: fn.decoders.image(STORES[names](tmp_path, files), path=tmp_path))
    assert_near(samples(pipe.run()[0]), photos)
    assert pipe.get_image_labels().tolist() == LABELS
    assert names_of(pipe).startswith(names)


@pytest.fixture
def packed(tmp_path, files):
    """Two gzipped tars."""
    for shard in (0, 1):
        members = [[(f"{n}.jpg", files[n]), (f"{n}.cls", b"%d" % LABELS[n])] for n in (2 * shard, 2 * shard + 1)]
        (tmp_path / f"{shard}.tar.gz").write_bytes(gzip.compress(tar_bytes(members[0] + members[1])))
    return tmp_path


def test_compressed_archives_are_sharded_as_plain_ones(packed, photos):
    pipe = build(lambda: fn.decoders.image(fn.readers.webdataset(packed), shard_id=1, num_shards=2), 2)
    assert_near(samples(pipe.run()[0]), photos[2:])
    assert (pipe.get_image_labels().tolist(), names_of(pipe)) == (LABELS[2:], "23")


@pytest.mark.parametrize(
    ("limit", "message"), [("_MOST_HELD", "has 2 remote or compressed"), ("MOST_MEMORY_BYTES", "no room")]
)
def test_compressed_archives_that_cannot_all_be_held_are_refused_with_advice(limit, message, packed, monkeypatch):
    monkeypatch.setenv("TORCH_ROCAL_DATA_CACHE_BYTES", "0")
    monkeypatch.setattr(f"torch_rocal.compat._stores.{limit}", 1)
    with pytest.raises(ValueError, match=rf"{message}.* read them with torch_rocal\.readers"):
        build(lambda: fn.decoders.image(fn.readers.webdataset(packed)))


def test_a_compressed_archive_that_is_cut_is_named(packed):
    (packed / "1.tar.gz").write_bytes((packed / "1.tar.gz").read_bytes()[:-200])
    with pytest.raises(ValueError, match=r"1\.tar\.gz is cut short"):
        build(lambda: fn.decoders.image(fn.readers.webdataset(packed)))


def test_webdatasets_other_parts_come_as_bytes(tmp_path, files):
    _, parts = next(
        pytorch.ROCALClassificationIterator(
            build(lambda: fn.crop(fn.decoders.image(as_webdataset(tmp_path, files)), crop=(2, 2)))
        )
    )
    assert [[bytes(each) for each in column] for column in parts] == [
        [b"5", b"1", b"8", b"2"],
        [b"[ 0]", b"[ 1]", b"[ 2]", b""],
    ]


def test_file_filters(coco, photos):
    pipe = build(lambda: fn.decoders.image(fn.readers.file(coco[0], ["1.*", "3.jp?"])[0]), 2)
    assert_near(samples(pipe.run()[0]), photos[1::2])
    assert pipe.is_empty()


@pytest.mark.parametrize("color", [types.BGR, types.GRAY, types.RGB_PLANAR])
def test_the_colour_formats(color, root, files, photos):
    wanted = {types.BGR: photos[0][..., ::-1], types.RGB_PLANAR: photos[0].transpose(2, 0, 1)}
    wanted[types.GRAY] = np.array(pillow_image(files[0], "L"))[None]
    assert_near(samples(build(lambda: decoded(root, output_type=color), 1).run()[0]), [wanted[color]])


@pytest.mark.parametrize("decoder", [fn.decoders.image_random_crop, fn.decoders.image_slice])
def test_the_cropping_decoders_draw_an_even_area_and_an_even_logarithm_of_the_ratio(decoder, tmp_path):
    options = {"random_area": [0.1, 0.25], "random_aspect_ratio": [0.25, 4]}
    pipe = build(lambda: decoded(coordinates(tmp_path, 100, 100), decoder, **options), 300)
    top, _, height, width = windows(samples(pipe.run()[0])).T
    np.testing.assert_allclose(np.sort(height * width), np.linspace(1000, 2500, 300), atol=170)
    np.testing.assert_allclose(np.sort(np.log2(width / height)), np.linspace(-2, 2, 300), atol=0.4)
    np.testing.assert_allclose(np.sort(top / (100.5 - height)), np.linspace(0, 1, 300), atol=0.12)


SHARES = [[[0.25, 0.0, 0.5, 1.0], [0.5, 0.5, 1.0, 0.75]], [[0.0, 0.25, 0.75, 0.5]]]  # Of 40 x 40 pixels.


def boxes_as_caffe(folder, file):
    groups = [
        [
            {"group_label": 4 + n, "annotation": [{"bbox": dict(zip(SIDES, box, strict=True))}]}
            for n, box in enumerate(own)
        ]
        for own in SHARES
    ]
    records = [AnnotatedDatum(datum=encoded_datum(file, 0), type=0, annotation_group=own) for own in groups]
    return fn.readers.caffe(write_lmdb(folder, records), bbox=True)[0]


def boxes_as_caffe2(folder, file):
    def record(own):
        dims = [int(40 * each) for left, top, right, bottom in own for each in (left, top, right - left, bottom - top)]
        labels = {"data_type": INT32, "int32_data": [4, 5][: len(own)]}
        return TensorProtos(protos=[{"data_type": BYTE, "byte_data": file}, labels, {"dims": dims}])

    return fn.readers.caffe2(write_lmdb(folder, map(record, SHARES)), bbox=True)[0]


def boxes_as_tfrecord(folder, file):
    sides = [dict(zip(SIDES, np.transpose(own).tolist(), strict=True)) for own in SHARES]
    write_records(folder, [{"picture": [file], "kind": [4, 5][: len(own["xmin"])], **own} for own in sides])
    keys = KEYS | {f"image/object/bbox/{side}": side for side in SIDES}
    return fn.readers.tfrecord(folder, keys, {}, reader_type=1)["image/encoded"]


@pytest.mark.parametrize("read", [boxes_as_caffe, boxes_as_caffe2, boxes_as_tfrecord])
def test_the_formats_with_boxes(read, tmp_path, files, tensorflow):
    pipe = build(lambda: fn.resize(fn.decoders.image(read(tmp_path, files[2])), resize_width=8, resize_height=8), 2)
    if read is boxes_as_tfrecord:
        _, boxes, labels, counts = next(tf.ROCALIterator(pipe))
        assert (boxes.shape, counts.tolist(), boxes[:, 2:].any()) == ((2, 100, 4), [2, 1], False)
    else:
        _, boxes, labels = next(pytorch.ROCALClassificationIterator(pipe))
    assert_near(boxes[:, :2], 8 * np.array([SHARES[0], [*SHARES[1], [0] * 4]]), 1e-6)
    assert labels[:, :2].tolist() == [[[4], [5]], [[4], [0]]]
    assert pipe.get_image_labels().tolist() == [4, 4]


@pytest.mark.parametrize(
    ("color", "shape"), [(types.RGB, (4, 5, 3)), (types.GRAY, (1, 4, 5)), (types.RGB_PLANAR, (3, 4, 5))]
)
def test_image_raw(color, shape, tmp_path):
    def make(width):
        records = fn.readers.tfrecord(tmp_path, KEYS, {})["image/encoded"]
        return fn.decoders.image_raw(records, output_type=color, max_decoded_height=4, max_decoded_width=width)

    pixels = np.random.randint(256, size=(4, *shape), dtype=np.uint8)
    write_records(tmp_path, [{"picture": [each.tobytes()], "kind": [1]} for each in pixels])
    assert_near(samples(build(lambda: make(5)).run()[0]), pixels)
    with pytest.raises(ValueError, match=r"any name \(record at byte 0\) has \d+ bytes of pixels"):
        build(lambda: make(6)).run()


def test_a_decoder_with_two_folders_warns(root, tmp_path):
    with pytest.warns(UserWarning, match="the decoder's path has no effect"):
        build(lambda: decoded(root, path=tmp_path))


def test_cifar10(tmp_path):
    records = np.random.randint(10, size=(3, 2, 3073), dtype=np.uint8)
    for name, part in zip(("data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"), records, strict=True):
        part.tofile(tmp_path / name)
    [[[images], labels]] = pytorch.ROCALClassificationIterator(build(lambda: fn.readers.cifar10(file_root=tmp_path)))
    assert_near(images, records[:2, :, 1:].reshape(4, 3, 32, 32))
    assert labels.tolist() == records[:2, :, 0].ravel().tolist()
    pipe = build(lambda: fn.readers.cifar10(file_root=tmp_path, filename_prefix="test", image_type=types.BGR), 2)
    assert_near(samples(pipe.run()[0]), records[2, :, 1:].reshape(2, 3, 32, 32).transpose(0, 2, 3, 1)[..., ::-1])


def test_two_numpy_readers_stay_in_step_and_share_their_draws(tmp_path, device):
    arrays = [np.random.randint(100, size=(3 + n, 7 - n, 2)).astype(np.float32) for n in range(4)]
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"x{number}.npy", array)
        np.save(tmp_path / f"y{number}.npy", array[..., :1].astype(np.uint8))

    def define():
        coin, options = (
            fn.random.coin_flip(),
            {"file_root": tmp_path, "output_layout": types.NHWC, "random_shuffle": True},
        )
        x, y = (fn.readers.numpy(files=[f"{kind}{n}.npy" for n in range(4)], seed=3, **options) for kind in "xy")
        return fn.flip(x, vertical=coin, output_dtype=types.FLOAT), fn.flip(y, vertical=coin)

    pipe = build(define, 4, device)
    [(x, y)] = pytorch.ROCALNumpyIterator(pipe)
    assert (x.shape, x.dtype, y.dtype) == ((4, 6, 7, 2), torch.float32, torch.uint8)
    assert torch.equal(x[..., :1], y.float())
    images = sorted(samples(pipe.get_output_tensors()[0]), key=len)
    assert {
        [array.tolist(), array[::-1].tolist()].index(image.tolist())
        for image, array in zip(images, arrays, strict=True)
    } == {0, 1}


class Source:
    """Like those of rocAL's users, it never ends, and learns its length in `__iter__`."""

    def __init__(self, items, sizes=None):
        self.items, self.sizes, self.taken = items, sizes, 0

    def __iter__(self):
        self.place, self.n = 0, len(self.items)
        return self

    def __next__(self):
        numbers = np.arange(self.place, self.place + 3) % self.n
        self.place, self.taken = self.place + 3, self.taken + 1
        return (
            [self.items[n] for n in numbers],
            numbers.astype(np.int32),
            *([] if self.sizes is None else self.sizes[numbers].T),
        )


@pytest.mark.parametrize(
    "mode", [types.EXTSOURCE_FNAME, types.EXTSOURCE_RAW_COMPRESSED, types.EXTSOURCE_RAW_UNCOMPRESSED]
)
def test_external_source(mode, root, files, photos):
    padded = [np.pad(each, [(0, 64 - each.shape[0]), (0, 64 - each.shape[1]), (0, 0)]) for each in photos]
    source = {
        types.EXTSOURCE_FNAME: Source(sorted(map(str, root.glob("*/*")))),
        types.EXTSOURCE_RAW_COMPRESSED: Source([np.frombuffer(file, np.uint8) for file in files]),
        types.EXTSOURCE_RAW_UNCOMPRESSED: Source(padded, np.array([each.shape[:2] for each in photos])),
    }[mode]
    pipe = build(lambda: fn.external_source(source, mode=mode, max_width=64, max_height=64), 3)
    iterator = pytorch.ROCALClassificationIterator(pipe)
    for _ in range(2):
        images, labels = zip(*iterator, strict=True)
        assert torch.cat(labels).tolist() == [0, 1, 2, 3, 0, 1]
        assert_near(torch.cat([each for [each] in images]), padded + padded[:2])
    assert (source.taken, pipe.get_last_batch_padded_size()) == (4, 2)


def test_an_external_source_keeps_its_labels_through_many_bad_batches_and_then_lets_them_go(files):
    source = Source([*files[:3], *[b"bad"] * 60, *files[:3], *[b"bad"] * 60])
    pipe = build(lambda: fn.crop(fn.external_source(source, mode=types.EXTSOURCE_RAW_COMPRESSED)[0], crop=(2, 2)), 3)
    with pytest.warns(UserWarning, match="replaced"):
        labels = [pipe.get_image_labels().tolist() for _ in pytorch.ROCALClassificationIterator(pipe)]
    assert (labels, source.taken) == ([[0, 1, 2]] + [[63, 64, 65]] * 41, 42)
    assert min(pipe._store()._recent) == 21


def test_an_external_source_that_breaks_its_word(files):
    class Batches(list):
        n = 3

    def run(batches):
        pipe = build(
            lambda: fn.crop(fn.external_source(batches, mode=types.EXTSOURCE_RAW_COMPRESSED)[0], crop=(2, 2)), 2
        )
        return [labels.tolist() for _, labels in pytorch.ROCALClassificationIterator(pipe)]

    assert run(Batches([(files[:2], [7, 8]), (files[:1], [9])])) == [[7, 8], [9, 9]]
    with pytest.raises(ValueError, match="ended after 1 batches, though its n is 3"):
        run(Batches([(files[:2],)]))
    with pytest.raises(ValueError, match="batch 0 of the source has 3 images and 3 labels, but batch_size is 2"):
        run(Batches([(files[:3],)]))
    with pytest.raises(TypeError, match="sample 0 of the source is a path, but mode is"):
        run(Batches([(["a", "b"],)]))
    with pytest.raises(TypeError, match="attribute n"):
        run([])
