"""Array code with no model in it: skeletons, poses, boxes, crops, decoders and drawing."""
