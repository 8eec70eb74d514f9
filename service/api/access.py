from service.api.middleware.access import PUBLIC as PUBLIC  # SHIM
from service.api.middleware.access import RULES as RULES  # SHIM
