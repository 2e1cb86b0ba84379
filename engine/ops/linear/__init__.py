"""Matrix products, and the recurrent layers and transforms that are made of them."""
