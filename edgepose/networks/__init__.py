"""Keras networks: backbones, heads, presets and checkpoints. Only `catalog` can be imported without Keras."""
