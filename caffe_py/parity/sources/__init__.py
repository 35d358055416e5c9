"""Reads references: recordings, archives, folders of arrays and text."""
