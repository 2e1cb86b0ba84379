"""Each module adds one area of the product to the window, in `install(window)`."""
