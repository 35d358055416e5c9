"""`caffe-py upgrade_net_proto_text IN OUT`: rewrite a V0 or V1 prototxt in today's format."""

import argparse
from pathlib import Path

from caffe_py.errors import FormatError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a net's prototxt, of any age")
    parser.add_argument("output", type=Path, help="the prototxt to write; comments are not kept")


def run(args: argparse.Namespace) -> int:
    from caffe_py.formats.prototxt import read_net, write_message

    net = read_net(args.input).param
    if args.output.exists() and args.output.samefile(args.input):
        raise FormatError(f"Overwriting {args.input} would lose its comments. Name another output.")
    write_message(args.output, net)
    print(f"Wrote {len(net.layer)} layers to {args.output}")
    return 0
