"""The answer of each kind of run: a few sentences, a verdict, and what the short formats show."""
