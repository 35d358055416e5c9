"""A small SSD that finds drawn shapes, trained by Caffe, with Caffe's output for one image."""

from pathlib import Path

FOLDER = Path(__file__).parent
DEPLOY = FOLDER / "deploy.prototxt"
WEIGHTS = FOLDER / "weights.caffemodel"
LABEL_MAP = FOLDER / "labelmap.prototxt"
IMAGE = FOLDER / "example.jpg"
REFERENCE = FOLDER / "reference.npz"
"""Every blob after Caffe's forward pass on `IMAGE`."""

MEAN = (104.0, 117.0, 123.0)
SCALE = 1 / 64
"""The net's input is (pixel - MEAN) * SCALE, in BGR order."""
