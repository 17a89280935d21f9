"""PyTorch modules, the trainer and ONNX export."""
