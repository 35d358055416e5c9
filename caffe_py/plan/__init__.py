"""The one graph of operators that a net is run from, exported from, measured and checked on."""
