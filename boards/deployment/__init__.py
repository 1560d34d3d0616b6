"""The workstation side of `edgepose deploy`: collects the files and wheels of a release and uploads them."""
