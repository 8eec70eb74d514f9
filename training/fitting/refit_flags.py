from training.fitting.retraining import REFIT_FLAGS as REFIT_FLAGS  # SHIM
from training.fitting.retraining import refit_config as refit_config  # SHIM
from training.fitting.retraining import refit_flags as refit_flags  # SHIM
