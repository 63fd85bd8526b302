"""Takes jobs to the workers: validates them, carries out the scheduler's commands, and cuts jobs that are too large."""
