"""The writer beside its peers, against a simulated server. See README.md in this directory.

workloads -> server -> service | contenders -> meters -> trial -> plan -> results -> goals
-> report | chart
"""
