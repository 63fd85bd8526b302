"""The graph of a few primitives that every pipeline becomes, and the passes over it."""
