from service.models.lineage import ClassNames as ClassNames  # SHIM
