"""The one encoder: rows of any origin become Arrow columns, and those become protobuf bytes."""
