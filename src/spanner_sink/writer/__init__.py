"""The writer: the stages before it, joined up with threads.

api (SpannerWriter) -> intake -> pipeline -> dispatcher -> Spanner
                                    ^            |
                                    +-- judge <--+  refusals, on to the reporter
"""

from spanner_sink.writer.api import SpannerWriter

__all__ = ["SpannerWriter"]
