"""Reading a question and ranking records against it. Nothing here holds SQL."""
