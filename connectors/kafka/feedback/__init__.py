"""The commands that operators send to workers through the feedback topic."""
