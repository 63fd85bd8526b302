"""`map` and channels: jobs go in and results come out, with back-pressure."""
