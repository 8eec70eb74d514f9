from training.data.tables.column_survey import aliases as aliases  # SHIM
