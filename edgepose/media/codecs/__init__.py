"""Decoding and encoding: video through PyAV, and photos through libjpeg-turbo, Pillow and libheif."""
