"""`caffe-py compute_image_mean`: the mean image of a database, and the mean of each channel."""

import argparse

import numpy as np

from caffe_py.errors import ShapeError
from caffe_py.formats.datasets.records import RecordSet, blaming
from caffe_py.proto.caffe_pb2 import BlobProto
from caffe_py.runtime import files

from ._conversion import add_backend


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("database", metavar="INPUT_DB")
    parser.add_argument(
        "output", metavar="OUTPUT_FILE", nargs="?", help="a .binaryproto for mean_file"
    )
    add_backend(parser, "accepted; the folder itself shows its kind")


def run(args: argparse.Namespace) -> int:
    records, count = RecordSet(args.database), 0
    for count, _ in enumerate(records.database, 1):
        with blaming(records.name(count - 1)):
            image = records[count - 1].image
            # Channel means alone can be had from images of any size.
            values = image if args.output else image.mean(axis=(0, 1), keepdims=True, dtype=float)
            if count == 1:
                total, first = np.zeros(values.shape), image.shape
            if values.shape != total.shape:
                raise ShapeError(
                    f"Its height, width and channels are {image.shape}, but the first record's "
                    f"are {first}. Without OUTPUT_FILE, only the channels need to agree."
                )
            total += values
    mean = (total / count).transpose(2, 0, 1)
    print(f"Processed {count} files.")
    if args.output:
        channels, height, width = mean.shape
        # Scripts read these four fields, not `shape`.
        blob = BlobProto(num=1, channels=channels, height=height, width=width, data=mean.ravel())
        files.write_bytes(args.output, blob.SerializeToString())
    print(f"Number of channels: {len(mean)}")
    for channel, plane in enumerate(mean):
        print(f"mean_value channel [{channel}]: {plane.mean():g}")
    return 0
