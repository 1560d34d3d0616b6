"""From one image to poses: the estimator, person detection and hands."""
