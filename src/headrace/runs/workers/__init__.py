"""The worker: a folder's schedules and queued runs, each run in a process of its own."""
