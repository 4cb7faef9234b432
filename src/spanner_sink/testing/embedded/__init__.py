"""The stand-in: Spanner's write API over SQLite. Each file imports only those before it.

status -> values | roles | sessions -> model -> dialect -> cursor -> grants -> ddl -> keysets
-> storage -> transaction | catalog | reads | admin -> queries -> service -> faults | log -> server
"""
