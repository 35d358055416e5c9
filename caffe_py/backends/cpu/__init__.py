"""The CPU side: compilation, threads, and the vector kernels that run a plan."""
