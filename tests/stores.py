"""Writers of encoded images and their labels in each storage format. Each returns what to give its reader."""

from caffe import encoded_datum, encoded_tensors, write_shards


def write_caffe(folder, files, labels, shards):
    return write_shards(folder, list(map(encoded_datum, files, labels)), shards)


def write_caffe2(folder, files, labels, shards):
    return write_shards(folder, list(map(encoded_tensors, files, labels)), shards)
