"""Data sets on disk: annotations, lists of images, databases and their records."""
