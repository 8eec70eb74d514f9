from training.data.tables.label_columns import names_expert as names_expert  # SHIM
