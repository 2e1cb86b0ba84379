"""Each module adds the commands of one area of the product to a window, in `install(window)`."""
