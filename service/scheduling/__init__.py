"""Time, batches and bounded waits, which every stage shares."""
