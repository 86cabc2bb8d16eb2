"""The built-in runners. Each is a plugin that implements `crystal_load_set`."""
