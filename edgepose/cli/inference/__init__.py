"""Commands that estimate poses in a source: demo, run and triangulate."""
