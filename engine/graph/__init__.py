"""The frozen graph and its vocabulary. Nothing here knows a file format or an operator."""
