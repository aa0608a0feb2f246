"""Each command as a function: it joins an experiment, the store and the reports."""
