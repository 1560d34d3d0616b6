"""Live sources: USB, Raspberry Pi and Jetson cameras, GStreamer pipelines and network streams."""
