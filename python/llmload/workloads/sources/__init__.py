"""One source of jobs for each kind of traffic. Each makes them one at a time, as needed."""
