from service.ledger.schema import copy_whole as copy_whole  # SHIM
