"""What a tool or a runner sees."""
