from training.data.tables.cell_inputs import INDEX_COLUMNS as INDEX_COLUMNS  # SHIM
