"""One engine for many processes: the socket server, its clients, and HTTP."""
