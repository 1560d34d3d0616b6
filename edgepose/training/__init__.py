"""The implementation of `edgepose train`: tasks, data, losses and the loop. It runs on TensorFlow or JAX."""
