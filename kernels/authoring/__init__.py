"""What an operator is, and how it becomes a plan that a worker can run."""
