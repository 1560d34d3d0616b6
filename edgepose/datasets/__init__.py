"""Keypoint labels: the `Dataset` type, a reader for each format in `formats`, and `synthetic` motion."""
