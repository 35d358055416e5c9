"""Side-by-side timing of caffe-py and the other runtimes."""
