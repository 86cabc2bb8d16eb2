"""The file format. Nothing here does I/O."""
