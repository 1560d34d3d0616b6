"""Turns one person's keypoints into measures, movement cycles and confirmed repetitions."""
