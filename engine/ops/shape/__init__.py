"""Operations that move, cut, join or make elements."""
