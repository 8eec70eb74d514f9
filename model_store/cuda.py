from model_store.runtime.cuda import driver_present as driver_present  # SHIM
from model_store.runtime.cuda import explained as explained  # SHIM
from model_store.runtime.cuda import usable_card as usable_card  # SHIM
