"""Operations that sum up, order or pick elements along an axis."""
