"""The writer's state machine. Nothing here does I/O, starts a thread or reads a clock.

A driver gives `Machine` rows, results and the time, and performs the `actions` that it returns.
docs/architecture.md has the glossary and a request's states.
"""
