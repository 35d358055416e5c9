"""Layers whose batches come from files, through `caffe_py.training.feeds`."""

from caffe_py.layer import Blobs, Layer, at_least, between, exactly
from caffe_py.proto.caffe_pb2 import TRAIN
from caffe_py.registry import register
from caffe_py.runtime import random
from caffe_py.training import prefetch, ranks
from caffe_py.training.feeds import FEEDS


class DataSource(Layer):
    """A layer that walks through a stream of records, a batch in each pass."""

    role = "data"
    bottom_count = exactly(0)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._share = ranks.current() if self.phase == TRAIN else ranks.Ranks(0, 1)
        self._passes = 0

    def resume(self, passes: int) -> None:
        self._passes = passes


class FedLayer(DataSource):
    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        feed, share = FEEDS[self.type](self.layer_param, random.new_seed()), self._share
        self.feed = feed
        for blob, shape in zip(top, feed.shapes(), strict=False):
            blob.reshape(*shape)
        threads = prefetch.workers()
        self._batches = prefetch.Prefetcher(
            # No reference to the layer, so that the workers do not keep it alive.
            lambda index: feed.batch(feed.cut(share.positions(index, feed.batch_size))),
            threads if feed.most_workers is None else min(threads, feed.most_workers),
            depth=self.layer_param.data_param.prefetch,
        )

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._passes += 1  # first, so that a caller who catches an error gets the next batch
        for blob, values in zip(top, self._batches[self._passes - 1], strict=False):
            blob.reshape(*values.shape)
            blob.load(values)


@register("Data", "ImageData", "VideoData")
class LabelledImages(FedLayer):
    """Images (N, C, H, W) and labels (N,) from a database, a list of files or a video."""

    top_count = between(1, 2)


@register("AnnotatedData")
class AnnotatedData(FedLayer):
    """Augmented images (N, C, H, W) and their boxes (1, 1, B, 8).

    A row is image, class, instance, xmin, ymin, xmax, ymax, difficult, and a batch without boxes
    has one row of -1s. Records that have a label instead of boxes give (N, 1, 1, 1).
    """

    top_count = between(1, 2)


@register("WindowData")
class WindowData(FedLayer):
    """Warped windows (N, C, crop_size, crop_size) and their labels (N,)."""

    top_count = exactly(2)


@register("HDF5Data")
class HDF5Data(FedLayer):
    """Each top is `batch_size` rows of the dataset of its name."""

    top_count = at_least(1)
