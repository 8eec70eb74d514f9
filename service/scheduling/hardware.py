from joblib import cpu_count as usable_cpus  # SHIM
