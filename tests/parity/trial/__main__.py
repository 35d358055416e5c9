"""The trial as a program. The package's docstring describes it."""

import argparse
import logging
import re
import sys
from pathlib import Path

from . import __doc__ as description
from . import corpus, subjects, verdicts


def make(options):
    options.folder.mkdir(parents=True, exist_ok=True)
    given = [subjects.given(*files) for files in options.model]
    for subject in given or subjects.own(options.folder):
        corpus.make(options.folder, subject, options.seed, options.ports)


def judge(options):
    """Lists the misjudged dumps and the sound ones that did not pass, and then the counts."""
    judged = []
    for case in corpus.read(options.folder):
        if re.search(options.only, str(case)):
            verdict, words = verdicts.judge(case, options.folder)
            judged.append((case, verdict))
            if verdicts.is_misjudged(case, verdict) or (
                case.grade == "sound" and verdict != "PASS"
            ):
                print(f"{verdict} for {case}; {case.evidence}", flush=True)
                if options.explain:
                    print(words, end="\n\n")
    if not judged:
        return f"There is no such dump in {options.folder}."
    print(verdicts.table(judged))
    return bool(verdicts.missed_targets(judged))


def main():
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    making, judging = commands.add_parser("make"), commands.add_parser("judge")
    for command, run in ((making, make), (judging, judge)):
        command.add_argument("folder", type=Path)
        command.set_defaults(run=run)
    making.add_argument("--seed", type=int, default=1)
    making.add_argument("--ports", type=int, default=75, help="of each model")
    making.add_argument(
        "--model",
        nargs=3,
        action="append",
        default=[],
        metavar=("PROTOTXT", "WEIGHTS", "INPUT"),
        help="in place of our own. It is named after the prototxt's folder. INPUT is an .npy of "
        "preprocessed images, (N, C, H, W), which are cropped, mirrored and put between bars",
    )
    judging.add_argument(
        "--only", default="", metavar="PATTERN", help="a regular expression for the dump's line"
    )
    judging.add_argument("--explain", action="store_true", help="add the check's own words")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    return options.run(options)


sys.exit(main())
