"""What fits on the transformed train split and gives serving outputs: the network, and trees."""
