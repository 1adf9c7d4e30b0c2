"""Writes a model for ONNX Runtime."""
