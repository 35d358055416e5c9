"""The long run, with bounds checks, under caps on memory and time (Linux).

    python -m tests.mutation FIRST_SEED STOP_SEED FOLDER

FOLDER keeps the bounds-checked kernels and each faulty net. CAFFE_PY_MUTATED_MODELS lists further
prototxts to start from.
"""

import faulthandler
import logging
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path

MEMORY_BYTES = 3 << 30
CPU_SECONDS = 5


def _restart_clock(*_):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)


def _work(seed, stop, accepted, faults, folder):
    from numba.core import event

    from caffe_py import limits

    from .trials import kind_of, run_trial

    class Compiling(event.Listener):
        on_start = on_end = _restart_clock

    event.register("numba:run_pass", Compiling())
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    limits.free_memory = lambda: MEMORY_BYTES // 2  # the cap stands for a small machine
    logging.disable()
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    while seed.value < stop:
        _restart_clock()
        try:
            accepted.value += run_trial(seed.value, Path.cwd())
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            _report(seed.value, f"{kind_of(seed.value)} {where} {error!r:.260}", faults, folder)
        seed.value += 1
        if seed.value % 1000 == 0:
            print(f"at {seed.value}", file=sys.stderr)


def _report(seed, fault, faults, folder):
    print(f"seed {seed}: {fault}", flush=True)
    faults.value += 1
    if Path("net.prototxt").exists():
        shutil.move("net.prototxt", folder / f"{seed}.prototxt")


def main(first, stop, folder):
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(folder / "kernels"))
    folder.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("fork")
    seed, accepted, faults = (context.RawValue("q", start) for start in (first, 0, 0))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        while seed.value < stop:
            worker = context.Process(target=_work, args=(seed, stop, accepted, faults, folder))
            worker.start()
            worker.join()
            if worker.exitcode:
                _report(seed.value, f"the worker ended with {worker.exitcode}", faults, folder)
                seed.value += 1
    print(f"{stop - first} inputs, {accepted.value} accepted, {faults.value} faults")
    return bool(faults.value)


sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]).resolve()))
