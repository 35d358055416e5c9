// Values are (outer, channels, inner), and coefficients have one entry per channel.

KERNEL affine(Index count, Index channels, Index inner, const Real* x, const Real* center,
              const Real* scale, const Real* shift, Real* y) {
  FOR_EACH(i, count) {
    Index c = i / inner % channels;
    y[i] = (x[i] - center[c]) * scale[c] + shift[c];
  }
}

KERNEL blend(Index count, Index channels, Index inner, const Real* a, const Real* a_scale,
             const Real* x, const Real* center, const Real* scale, const Real* shift, Real* y) {
  FOR_EACH(i, count) {
    Index c = i / inner % channels;
    y[i] = a[i] * a_scale[c] + (x[i] - center[c]) * scale[c] + shift[c];
  }
}

KERNEL rectify(Index count, Index channels, Index inner, const Real* x, const Real* slope,
               Real ceiling, Real* y) {
  FOR_EACH(i, count) {
    Real value = x[i];
    if (value < 0) value = 0 + slope[i / inner % channels] * value;  // adding 0 turns -0 into 0
    y[i] = lesser(value, ceiling);
  }
}

KERNEL rectify_backward(Index count, Index channels, Index inner, const Real* dy, const Real* x,
                        const Real* slope, Real ceiling, Real* dx) {
  FOR_EACH(i, count) {
    Real factor = x[i] > 0 ? Real(1) : slope[i / inner % channels];
    dx[i] = dy[i] * (x[i] >= ceiling ? Real(0) : factor);
  }
}
