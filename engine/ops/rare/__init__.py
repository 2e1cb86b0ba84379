"""Operations that few networks use: classical models, text, optimisers and GGUF blocks."""
