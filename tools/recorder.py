"""caffe-py recorder: write the script that records a reference under real Caffe."""

import argparse
import sys
from pathlib import Path

from caffe_py.errors import FormatError
from caffe_py.runtime import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        help="where to write it (default: record_caffe.py, or stdout if that is redirected)",
    )


def run(args: argparse.Namespace) -> int:
    from caffe_py.parity.sources.recording import recorder_script

    script = recorder_script()
    output = args.output or ("record_caffe.py" if sys.stdout.isatty() else "-")
    if output == "-":
        sys.stdout.write(script)
        return 0
    if not args.output and Path(output).exists() and files.read_text(output) != script:
        raise FormatError(f"{output} exists. Name a file with --output.")
    files.write_text(output, script)
    print(f"Wrote {output}. Copy it to the machine that has Caffe, and run it with --help.")
    return 0
