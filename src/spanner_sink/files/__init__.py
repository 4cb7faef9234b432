"""Files to Spanner: what `spanner-sink load` and `replay` run.

    source -> records -> delimited | json_lines | debezium -> cells -> batch -> load
    source -> columnar ----------------------------------------^

A reader yields batches of Arrow columns. It rewrites what is particular to files and leaves all
validation to the writer's encoder, so a value is judged alike however it arrives.
"""
