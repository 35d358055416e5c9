import subprocess
import sys
from pathlib import Path


def test_the_layers_own_tests_pass_in_gpu_mode(stand_in_gpu):
    """Formulas, gradients in float64 and edge cases, with the forks that have no recording."""
    skipped = ["--ignore=tests/layers/test_golden.py", "--ignore=tests/layers/data"]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "tests.backends.cuda.everywhere"]
    command = [sys.executable, "-m", "pytest", *options, *skipped, "tests/layers"]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
