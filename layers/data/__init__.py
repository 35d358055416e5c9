"""Layers that read a data set, and HDF5Output."""

from . import feeding, hdf5_output, memory

__all__ = ["feeding", "hdf5_output", "memory"]
