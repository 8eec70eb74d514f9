from training.export.onnx_file import with_trimming as with_trimming  # SHIM
