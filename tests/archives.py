"""Writers of archives. Each `write_*` deals the samples, in order, to some shards and returns the path to read."""

import io
import itertools
import struct
import tarfile

import numpy as np

MAGIC = struct.pack("<I", 0xCED7230A)


def _shards(folder, count, shards, name):
    folder.mkdir(parents=True, exist_ok=True)
    for number, share in enumerate(np.array_split(np.arange(count), shards)):
        yield folder / name.format(number), share.tolist()


def tar_bytes(members, format=tarfile.USTAR_FORMAT):
    """Each member is a name and its bytes, or a `TarInfo` with no data."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=format) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            info.size = len(member[1])
            tar.addfile(info, io.BytesIO(member[1]))
    return file.getvalue()


def write_webdataset(folder, files, labels, shards):
    for path, share in _shards(folder, len(files), shards, "shard-{:04}.tar"):
        samples = [[(f"{n:07}.cls", b"%d" % labels[n]), (f"{n:07}.jpg", files[n])] for n in share]
        path.write_bytes(tar_bytes(member for sample in samples for member in sample))
    return folder


def example(features):
    """Each feature is a list of bytes, floats or integers."""
    from tfrecord import example_pb2  # The benchmarks write the other formats without it.

    message = example_pb2.Example()
    for name, values in features.items():
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        getattr(message.features.feature[name], kind).value.extend(values)
    return message.SerializeToString(deterministic=True)


def tf_record(payload):
    from tfrecord import TFRecordWriter

    length = struct.pack("<Q", len(payload))
    return length + TFRecordWriter.masked_crc(length) + payload + TFRecordWriter.masked_crc(payload)


def write_tfrecord(folder, files, labels, shards):
    for path, share in _shards(folder, len(files), shards, "shard-{:04}.tfrecord"):
        examples = [example({"image/encoded": [files[n]], "image/class/label": [int(labels[n])]}) for n in share]
        path.write_bytes(b"".join(map(tf_record, examples)))
    return folder


def mx_record(image, label, key=0):
    """The label is a number or a list. The record is split wherever a whole word of it is the magic number."""
    several = label if isinstance(label, list) else []
    record = struct.pack(f"<IfQQ{len(several)}f", len(several), 0 if several else label, key, 0, *several) + image
    cuts = (4 * np.flatnonzero(np.frombuffer(record, "S4", len(record) // 4) == MAGIC)).tolist()
    parts = [record[start + 4 : end] for start, end in zip([-4, *cuts], [*cuts, None], strict=True)]
    flags = [1, *[2] * (len(parts) - 2), 3] if cuts else [0]
    frames = [MAGIC + struct.pack("<I", flag << 29 | len(part)) for flag, part in zip(flags, parts, strict=True)]
    return b"".join(frame + part for frame, part in zip(frames, parts, strict=True)) + bytes(-len(record) % 4)


def write_rec(path, records):
    """With its .idx file."""
    path.write_bytes(b"".join(records))
    starts = np.cumsum([0, *map(len, records)])[:-1]
    path.with_suffix(".idx").write_text("".join(f"{key}\t{start}\n" for key, start in enumerate(starts)))
    return path


def face_records(files, identities, is_header_last=True):
    """As InsightFace's two writers lay them out: `rec_builder.py`, or else `face2rec2.py`, which adds a label."""
    end = len(files) + 1
    firsts = [1 + identities.index(each) for each in dict.fromkeys(identities)]
    labels = identities if is_header_last else [[each, 1] for each in identities]
    images = [mx_record(file, label, key) for key, (file, label) in enumerate(zip(files, labels, strict=True), 1)]
    spans = [mx_record(b"", list(span), key) for key, span in enumerate(itertools.pairwise([*firsts, end]), end)]
    header = mx_record(b"", [end, end + len(spans)])
    return [*images, *spans, header] if is_header_last else [*images, header, *spans]


def write_recordio(folder, files, labels, shards):
    for path, share in _shards(folder, len(files), shards, "shard-{:04}.rec"):
        write_rec(path, [mx_record(files[n], labels[n], n) for n in share])
    return folder
