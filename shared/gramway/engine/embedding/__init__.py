"""Embedding models, which turn a text into one vector."""
