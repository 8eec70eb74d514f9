from service.policy.team import uncounted_spending as uncounted_spending  # SHIM
