from service.ledger.totals import ALL_TIME as ALL_TIME  # SHIM
