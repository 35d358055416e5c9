"""What runs a graph or a kernel fast, for each kind of device."""
