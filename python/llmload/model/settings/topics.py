"""The headings under which `--help` lists the flags."""

from enum import Enum, unique


@unique
class Topic(Enum):
    """In the order of every command's help, so the most needed come first."""

    GRID = "What to measure"
    TRIALS = "What to launch"
    TIME = "How long it takes"
    WINNER = "What makes the best"
    LOAD = "How much load"
    WORKLOAD = "Workload and objectives"
    OBJECTIVES = "Objectives"
    GATE = "The gate"
    SEARCH = "Which loads to try"
    REQUESTS = "Prompts and replies"
    SERVER = "The server"
    RESULTS = "Results"
    CONVERSATIONS = "Conversations"
    FILES = "Datasets and traces"
    SCHEDULE = "Warm-up and arrivals"
    INPUTS = "Images, embeddings and mixes of models"
    HARDWARE = "Hardware and cost"
    DISCOVERY = "If the server does not tell"
    CONNECTION = "Headers, TLS and proxies"
    SCALE = "More servers, machines or threads"
    GENERAL = "General"
