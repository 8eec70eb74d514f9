"""Fitting, evaluating and exporting bundles."""

import model_store  # noqa: F401  It turns onnxruntime's telemetry off, so it must come before any other import.
