"""Reading, probing and rewriting of ONNX and TFLite graphs."""
