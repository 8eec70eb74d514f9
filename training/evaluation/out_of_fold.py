from training.evaluation.fitted_rows import OUT_OF_FOLD_FILE as OUT_OF_FOLD_FILE  # SHIM
from training.evaluation.fitted_rows import out_of_fold as out_of_fold  # SHIM
from training.evaluation.fitted_rows import out_of_fold_file as saved  # SHIM
