"""Readers for the model formats that `convert` accepts."""
