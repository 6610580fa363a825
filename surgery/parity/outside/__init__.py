"""Hold a model against something that is no ONNX model: a function, a PyTorch module or stored outputs."""
