"""`vault import`: bringing in the memory that other tools hold."""
