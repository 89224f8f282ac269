"""The stage that guesses the first failing release from the packages' Python texts, before any other is built."""
