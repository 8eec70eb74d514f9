from service.policy.policy import dearest_mistake as dearest_mistake  # SHIM
from service.policy.policy import mistake_cost as mistake_cost  # SHIM
from service.policy.preview import is_sampled as is_sampled  # SHIM
from service.policy.ranking import ExpertRanking as Outlook  # SHIM
from service.policy.ranking import Ranker as Rulebook  # SHIM
from service.policy.ranking import Score as Score  # SHIM
