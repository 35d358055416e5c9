// For (N, channels, pixels): the sum over the channels that are at most `reach` away.
KERNEL sum_neighbours(Index count, Index channels, Index pixels, Index reach, const Real* x,
                      Real* y) {
  FOR_EACH(i, count) {
    Index c = i / pixels % channels;
    Real total = 0;
    for (Index step = -lesser(reach, c); step <= lesser(reach, channels - 1 - c); ++step)
      total += x[i + step * pixels];
    y[i] = total;
  }
}
