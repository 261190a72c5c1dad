"""Where the training inputs lie, and how draws return to the target away from them."""
