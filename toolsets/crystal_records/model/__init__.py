"""What records mean, and the rules about them. Nothing here does I/O."""
