"""Cuts text into records and fields."""
