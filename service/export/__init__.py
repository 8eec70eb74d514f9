"""The ledger as files: every decision for accounts, and the reviewed cases for training."""
