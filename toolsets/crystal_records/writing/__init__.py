"""Every change to a vault is decided here, and handed to the backend to commit."""
