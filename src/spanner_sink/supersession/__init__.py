"""Tells whether a dead letter's row has moved on since the letter was refused."""
