"""Reading other tools' notes as items, for `vault import` and `adopt`."""
