"""`adopt`: making records of what a workspace already knows, and keeping them up to date."""
