"""Operations on integer codes that stand for real numbers."""
