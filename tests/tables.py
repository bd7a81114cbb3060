"""Writes Parquet files as Hugging Face's datasets does."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write_parquet(folder, files, labels, shards, group_rows=4, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(files)), shards)):
        images = pa.array([{"bytes": files[row], "path": f"{row}.jpg"} for row in rows])
        table = pa.table({"image": images, "label": [labels[row] for row in rows]})
        pq.write_table(table, folder / f"train-{number:05}.parquet", group_rows, **options)
    return folder
