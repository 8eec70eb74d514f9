"""Users' own fitted models as the base of a fit: converted to ONNX, or else called for their scores."""
