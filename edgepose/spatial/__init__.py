"""3D inference on arrays: camera models, the 2D-to-3D lifter, multi-view triangulation and joint angles."""
