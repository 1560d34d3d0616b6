"""Model directories: the manifest, the reference result, and the lookup of installed models."""
