from service.ledger.keys import Quota as Quota  # SHIM
from service.ledger.keys import set_quota as put  # SHIM
