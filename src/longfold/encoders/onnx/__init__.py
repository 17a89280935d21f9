"""Frozen encoders and exported networks on ONNX Runtime, without torch."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it on import.
