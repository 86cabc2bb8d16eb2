"""What the user has configured and allowed."""
