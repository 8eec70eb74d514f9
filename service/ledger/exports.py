from service.ledger.decisions import every as every  # SHIM
