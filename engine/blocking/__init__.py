"""The engine for code without trio, on a thread that runs trio for it."""
