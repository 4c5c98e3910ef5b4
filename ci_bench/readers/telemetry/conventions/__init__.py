"""What the attributes mean. Only numbers, checksums, ids and the names of models and tools come out."""
