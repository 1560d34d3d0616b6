"""Synthetic 3D motion and the training batches of the lifter."""
