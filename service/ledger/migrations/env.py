"""Alembic's entry point. It runs inside the transaction that `schema.prepare` hands it."""

from alembic import context

from service.ledger.tables import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
