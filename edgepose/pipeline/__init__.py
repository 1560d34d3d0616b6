"""The loop from a source through the tracker to the sinks, and its variants for labeling and multiple views."""
