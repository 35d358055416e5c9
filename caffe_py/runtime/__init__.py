"""What any computation runs on: devices, memory, threads, compilation, files and extras."""
