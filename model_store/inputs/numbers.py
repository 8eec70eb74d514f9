from model_store.spelling import DecimalMark as DecimalMark  # SHIM
