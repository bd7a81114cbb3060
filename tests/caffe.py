"""The messages of Caffe, Caffe-SSD and Caffe2 for the protobuf library, and LMDB databases of them."""

import lmdb
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each field its number and type. A star repeats it, and two pack it as well.
SCHEMA = {
    "Datum": "channels 1 int32, height 2 int32, width 3 int32, data 4 bytes, label 5 int32, float_data 6 float*, "
    "encoded 7 bool",
    "NormalizedBBox": "xmin 1 float, ymin 2 float, xmax 3 float, ymax 4 float, label 5 int32, difficult 6 bool, "
    "score 7 float",
    "Annotation": "instance_id 1 int32, bbox 2 NormalizedBBox",
    "AnnotationGroup": "group_label 1 int32, annotation 2 Annotation*",
    "AnnotatedDatum": "datum 1 Datum, type 2 int32, annotation_group 3 AnnotationGroup*",
    "TensorProto": "dims 1 int64*, data_type 2 int32, float_data 3 float**, int32_data 4 int32**, byte_data 5 bytes, "
    "string_data 6 bytes*, name 7 bytes, double_data 9 double**, int64_data 10 int64**",
    "TensorProtos": "protos 1 TensorProto*",
}
FLOAT, INT32, BYTE, STRING = 1, 2, 3, 4


def _classes(*names):
    file, field = descriptor_pb2.FileDescriptorProto(name="caffe.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in SCHEMA.items():
        made = file.message_type.add(name=message)
        for name, number, starred in map(str.split, fields.split(",")):
            kind, label = starred.rstrip("*"), field.LABEL_REPEATED if "*" in starred else field.LABEL_OPTIONAL
            typed = {"type_name": f".{kind}"} if kind in SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            options = {"packed": True} if "**" in starred else None
            made.field.add(name=name, number=int(number), label=label, options=options, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Datum, AnnotatedDatum, TensorProtos = _classes("Datum", "AnnotatedDatum", "TensorProtos")


def encoded_datum(file, label):
    return Datum(data=file, label=label, encoded=True)


def encoded_tensors(file, label):
    image = {"dims": [1], "data_type": STRING, "string_data": [file]}
    return TensorProtos(protos=[image, {"data_type": INT32, "int32_data": [label]}])


def write_lmdb(path, records, first=0, **options):
    """Takes messages or bytes. The keys count from `first`, and are of odd and even lengths."""
    with lmdb.open(str(path), map_size=1 << 36, sync=False, **options) as database, database.begin(write=True) as txn:
        for number, record in enumerate(records, first):
            value = record if isinstance(record, bytes) else record.SerializeToString()
            txn.put(f"{number:08}_{'x' * (number % 2)}".encode(), value)
    return path


def write_shards(folder, records, shards):
    folder.mkdir(parents=True, exist_ok=True)
    ends = [len(records) * shard // shards for shard in range(shards + 1)]
    return [write_lmdb(folder / f"{n:04}_lmdb", records[ends[n] : ends[n + 1]], ends[n]) for n in range(shards)]
