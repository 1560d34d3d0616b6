"""Poses over time: track states, association, appearance, selection, scene changes and smoothing."""
