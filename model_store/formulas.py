from model_store.table_format import from_cell as from_cell  # SHIM
from model_store.table_format import to_cell as to_cell  # SHIM
