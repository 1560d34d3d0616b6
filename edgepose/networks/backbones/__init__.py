"""Feature extractors. Each maps pixels in -1..1 to one feature map, and has a row in `catalog.BACKBONES`."""
