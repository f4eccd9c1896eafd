"""Policy learning: treatment rules fitted to the arms' AIPW scores, and their estimated value."""
