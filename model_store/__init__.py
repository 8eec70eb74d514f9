"""What training writes and the service reads: bundles, their inputs, and the rule that turns gain into a decision."""

import os

# onnxruntime reports usage unless this is set before its first import, and every part of Deferral imports this first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
