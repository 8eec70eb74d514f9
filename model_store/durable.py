from model_store.files import replacing as replacing  # SHIM
