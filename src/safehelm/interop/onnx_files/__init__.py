"""Policies as ONNX files, written and read."""
