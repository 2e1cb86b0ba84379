"""Makes a float16, bfloat16 or int8 model that still works. `study.py` is the way in."""
