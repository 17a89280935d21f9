"""Tokenizers, pretrained encoder files and the ONNX backend. Nothing here imports torch."""
