"""Exports a model for other runtimes: ONNX, and MLflow's model serving and registry."""
