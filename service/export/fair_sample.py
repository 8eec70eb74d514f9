from service.export.cases import FairSample as FairSample  # SHIM
from service.export.cases import fair_sample as fair_sample  # SHIM
