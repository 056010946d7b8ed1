"""Filled in with the synthetic recipe."""
