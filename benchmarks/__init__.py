"""The writer beside its peers, against a server that only counts. See docs/performance.md.

workloads -> server -> contenders -> meters -> trial -> plan -> results -> report, chart
"""
