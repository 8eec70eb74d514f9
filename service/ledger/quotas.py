from service.ledger.caps import QuotaUsage as Account  # SHIM
from service.ledger.keys import Quota as Quota  # SHIM
from service.ledger.keys import set_quota as put  # SHIM
from service.ledger.keys import take_inputs as take_inputs  # SHIM
