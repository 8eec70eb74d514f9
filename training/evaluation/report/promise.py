from training.evaluation.report.guarantee import guarantee as guarantee  # SHIM
