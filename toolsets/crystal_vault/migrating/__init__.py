"""`vault migrate`: copying a folder vault to PostgreSQL, and back."""
