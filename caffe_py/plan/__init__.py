"""The operator graph that a whole-net pass is fused on, run from and exported from."""
