"""Holding the policy's goal: reading its count from the ledger, steering by it, and saying how it stands."""
