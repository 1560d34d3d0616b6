"""Calibration samples, and the quantization ranges that are measured on them."""
