"""Accuracy metrics for predicted poses against labels."""
