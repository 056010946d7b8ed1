"""Datasets, their file formats and the image reader."""
