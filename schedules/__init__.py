"""What runs when and where. Pure: no clock, thread, array or I/O, so all of it can be simulated."""
