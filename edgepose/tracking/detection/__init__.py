"""When and where the detector runs in a video: scene changes, the schedule, and the tile scan."""
