"""Detectors of the built-in body gestures. Lengths are in shoulder widths unless a name says otherwise."""
