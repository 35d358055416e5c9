"""Finds the subcommand, and turns our exceptions into a message and an exit status."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from caffe_py.errors import CaffeError, out_of_memory

UNUSABLE_INPUT = 2
INTERRUPTED = 130
PIPE_CLOSED = 141

COMMANDS = {
    "parity": "check a model, layer by layer, against Caffe's output",
    "recorder": "write the script that records a reference under real Caffe",
    "dump": "write every layer's output, as a reference for another implementation",
    "detect": "find objects in images",
    "inspect": "list a model's layers, shapes, parameters and cost",
    "export": "write a model as ONNX",
    "convert_darknet": "write a Darknet model as a prototxt and a caffemodel",
    "bench": "time a model beside the other runtimes that are installed",
    "train": "train or fine-tune a model",
    "test": "score a model",
    "time": "time each layer, forward and backward",
    "device_query": "describe a GPU",
    "check_gpu": "check the whole GPU path against the CPU, and time it",
    "plot": "plot a training log",
    "preview": "draw a sheet of augmented training images",
    "convert_annoset": "write images and their boxes to a database",
    "convert_imageset": "write images and their labels to a database",
    "compute_image_mean": "average the images of a database",
    "upgrade_net_proto_text": "rewrite an old prototxt in today's format",
}
"""Each is a module of this package with `add_arguments(parser)` and `run(args)`."""


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="caffe-py", description="Caffe in Python.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            command = importlib.import_module(f".{name}", __package__)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(arguments)
    try:
        status: int = args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (CaffeError, MemoryError, OSError) as error:
        cause = out_of_memory(error) if isinstance(error, MemoryError) else error
        print(f"caffe-py {args.command}: {cause}", file=sys.stderr)
        return UNUSABLE_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
