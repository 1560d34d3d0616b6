"""Inference engines behind one interface: named tensors in, named tensors out.

`engines` has the table of engines and `open_runtime`. Each engine has a module of its own name that defines `load`.
"""
