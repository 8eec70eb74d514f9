from training.trainer.device import chosen_device as chosen_device  # SHIM
