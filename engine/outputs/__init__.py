"""What a model made of its input, in terms that a person can read: labels, boxes and sound."""
