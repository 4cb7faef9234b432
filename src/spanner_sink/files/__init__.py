"""Files to Spanner: what `spanner-sink load`, `schema` and `replay` run.

    storage -> discovery -> source -> formats/ -> batch -> output        run by `load`
                                      text/ values/ target

`formats/` has one module for each format. A format yields batches of Arrow columns. It rewrites
what is particular to files and leaves all validation to the writer's encoder, so a value is judged
alike however it arrives.
"""
