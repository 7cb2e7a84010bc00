"""A small model guesses the tokens of the large one, which checks several in a trip."""
