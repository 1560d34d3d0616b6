"""Preparation of networks for int8: batch norm folding, channel equalization and fake quantization."""
