"""Delimited text in which a tab is the likeliest delimiter."""

from dataclasses import replace

from spanner_sink.files.formats import csv

FORMAT = replace(csv.FORMAT, extensions=(".tsv", ".tab", ".copy"))
