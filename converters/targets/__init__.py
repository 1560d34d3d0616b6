"""Exporters, one module for each target. `registry` has the table of targets."""
