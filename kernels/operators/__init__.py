"""The built-in operators, each beside its `.cl` files."""
