"""The files of memory notes, which the `memory` set and the `vault` commands share."""
