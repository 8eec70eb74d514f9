"""How fast Deferral serves, beside other servers and the bare limit."""
