"""What `deferral proxy` adds to a service: reading OpenAI's chat requests, the task, and the way upstream."""
