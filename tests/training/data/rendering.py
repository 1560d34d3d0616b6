"""Renders batches with geometric augmentation only, so that a joint can be identified by its color."""

from dataclasses import fields

from edgepose.training.data.photometric import PhotometricConfig
from edgepose.training.data.pipeline import ImagePipeline

NO_PHOTOMETRIC = PhotometricConfig(**{field.name: 0 for field in fields(PhotometricConfig)})


def render_geometry(planner, count, **options):
    planner.photometric = NO_PHOTOMETRIC
    return ImagePipeline(planner, count, cache_bytes=1e8, **options).render_batch()
