"""Conversion of a network to a verified model directory. `conversion.convert` is the entry point."""
