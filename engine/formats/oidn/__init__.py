"""Open Image Denoise: an archive of weights, around which the network is built."""
