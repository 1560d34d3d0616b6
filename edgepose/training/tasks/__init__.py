"""Training tasks. Each module prepares the network, batches, loss and validation of one kind of model."""
