from training.networks.onnx_graphs import GraphBuilder as Nodes  # SHIM
