"""Standalone model files: one graph from a uint8 RGB crop to keypoints or boxes, for phones and browsers."""
