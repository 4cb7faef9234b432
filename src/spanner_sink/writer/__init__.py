"""The machine joined to threads and the network, and the blocking writer that users hold.

api or aio -> intake -> driver -> core.Machine
                          |-> rpc, handlers, futures
"""

from spanner_sink.writer.api import SpannerWriter

__all__ = ["SpannerWriter"]
