"""Writers of results: keypoints as JSON Lines, CSV and TRC, and annotated photos and video."""
