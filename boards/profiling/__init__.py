"""Measures the latency, memory and energy of each model, runtime, precision and thread count on a board."""
