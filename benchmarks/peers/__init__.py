"""edgepose beside other pose models: `accuracy`, `speed`, `crowds`, and the `plot` of AP against time."""
