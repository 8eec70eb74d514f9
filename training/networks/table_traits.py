from training.networks.tabular import with_table_features as with_traits  # SHIM
