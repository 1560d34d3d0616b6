"""Inference of a third-party model's manifest: its normalization, color order, decoding and skeleton."""
