"""Usage: make trial [ARGS="--seed 7 --draws 20"]"""

from trial.cli import main

# Each worker process imports this module too.
if __name__ == "__main__":
    main()
