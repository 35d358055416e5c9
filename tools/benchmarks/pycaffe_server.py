"""Times a net for the process that started this one. It needs only pycaffe and NumPy.

The same class times caffe-py, so that both are driven through the same calls.
"""

import json
import sys
import time
from typing import Any

import numpy as np


class Runner:
    def __init__(self, caffe: Any, model: str, weights: str, arrays: str, phase: int) -> None:
        """`arrays` is an .npz with the values of Input and Parameter layers' tops."""
        self.net = net = caffe.Net(model, phase, weights=weights)
        stored = np.load(arrays)
        self.inputs = {name: stored[name] for name in net.inputs}
        for name in stored:
            blob = net.blobs[name] if name in self.inputs else net.params[name][0]
            blob.reshape(*stored[name].shape)
            blob.data[...] = stored[name]
        self.last = len(net.layers) - 1
        self.has_run = False

    def whole(self) -> float:
        start = time.perf_counter()
        self.net.forward(**self.inputs)
        return time.perf_counter() - start

    def forward(self) -> float:
        """The last layer alone."""
        return self._both(False)[0]

    def forward_in_training(self) -> float:
        """As `forward`, for a layer that needs a backward pass after each forward one."""
        return self._both(True)[0]

    def backward(self) -> float:
        return self._both(True)[1]

    def _both(self, backward: bool) -> "tuple[float, float]":
        first, self.has_run = self.last if self.has_run else 0, True
        start = time.perf_counter()
        self.net._forward(first, self.last)
        middle = time.perf_counter()
        if first == 0:
            for name in self.net.outputs:
                gradient = self.net.blobs[name].diff
                gradient[...] = np.random.RandomState(0).uniform(0.5, 1, gradient.shape)
        if backward:
            self.net._backward(self.last, self.last)
        return middle - start, time.perf_counter() - middle

    def save(self, path: str, *names: str) -> None:
        np.savez(path, *[self.net.blobs[name].data for name in names])


def serve(caffe: Any) -> None:
    """Each line of input is a call, as JSON; each line of output its result."""
    for line in sys.stdin:
        method, *args = json.loads(line)
        if method == "open":
            runner, result = Runner(caffe, *args), None
        else:
            result = getattr(runner, method)(*args)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    serve(__import__("caffe"))
