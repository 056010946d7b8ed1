"""Pretrained networks other than the detector."""
