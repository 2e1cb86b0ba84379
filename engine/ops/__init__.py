"""Operations shared by every file format, each with its shape rule beside its computation."""
