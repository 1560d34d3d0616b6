"""Distant, rotated, truncated and crowded people, person-free photos, and identity, from labeled photos."""
