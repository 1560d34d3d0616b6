"""Training data: splits, augmentation, image storage and batch prefetching."""
