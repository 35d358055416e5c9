"""`caffe-py convert_imageset`: images and their labels to a database for the Data layer."""

import argparse

from caffe_py.formats.datasets.image_lists import Listed, read_labelled
from caffe_py.proto.caffe_pb2 import Datum

from ._conversion import add_conversion_arguments, convert, make_datum


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_conversion_arguments(parser, '"image label"')


def run(args: argparse.Namespace) -> int:
    return convert(args, read_labelled(args.listing), lambda item: labelled_datum(args, item))


def labelled_datum(args: argparse.Namespace, item: Listed) -> Datum:
    datum, _ = make_datum(args, item.image)
    datum.label = item.label
    return datum
