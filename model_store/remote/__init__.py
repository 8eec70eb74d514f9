"""Clients of experts over HTTP. A fit and the service share them, so that both meet the same expert."""
