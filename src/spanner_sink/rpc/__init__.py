"""Spanner's RPCs. The protocols (`exchange`, `writes`, `reads`) do no I/O; `channel` does it."""
