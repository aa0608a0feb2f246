"""A run's progress on stderr: a picture in a terminal, and plain lines elsewhere.

`view` takes the events and `state` folds them. `frame` draws that state, with a board for each kind
of command, and `lines` writes it for a log. Only `view`, `screen` and `stderr` touch the outside.
"""
