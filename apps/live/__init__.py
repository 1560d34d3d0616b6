"""The live page: a sink that streams results to browsers as server-sent events."""
