"""--precision: a backbone's graph in fp16 or int8, and the accuracy that it costs."""
