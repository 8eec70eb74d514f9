from training.config import FitConfig as FitConfig  # SHIM
