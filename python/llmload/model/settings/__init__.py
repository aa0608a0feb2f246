"""What the user asked for. Each setting is declared once, as a field of a class here."""
