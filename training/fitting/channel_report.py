from training.fitting.summary import channel_report as channel_report  # SHIM
