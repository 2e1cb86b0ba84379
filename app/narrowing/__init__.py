"""What the Precision panel shares with the command line."""
