"""From folders and plugins to a catalog of tools."""
