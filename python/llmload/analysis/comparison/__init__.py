"""What changed between two runs: in a figure, in a cell, in a search's answer; and the gate."""
