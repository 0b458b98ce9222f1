"""What `extract` and `decide` share: ask about each row of a file, and keep the answers."""
