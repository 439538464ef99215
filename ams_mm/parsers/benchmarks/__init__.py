"""One parser for each public benchmark."""
