"""Fitness, gestures, and the ways their results reach people."""
