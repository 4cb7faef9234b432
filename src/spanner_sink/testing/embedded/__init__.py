"""The stand-in: Spanner's write API over SQLite. Each file imports only those before it.

status -> values -> model -> dialect -> cursor -> ddl -> keysets -> storage
-> transaction | catalog -> reads -> service -> faults | log -> server
"""
