"""Image decoding, the ONNX predictor and its timer. Nothing here imports torch."""
