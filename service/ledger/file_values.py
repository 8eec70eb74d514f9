from service.ledger.policies import FILE_FIELDS as FIELDS  # SHIM
from service.ledger.policies import last_file_values as read  # SHIM
from service.ledger.policies import set_file_values as replace  # SHIM
