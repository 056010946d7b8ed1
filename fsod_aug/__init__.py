"""Teach a Detectron2 detector new classes from a few labelled boxes."""

__version__ = "0.2.0"
