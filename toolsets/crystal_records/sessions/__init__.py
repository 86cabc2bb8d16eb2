"""What is kept about the sessions of clients."""
