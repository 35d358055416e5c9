enum { CORNER = 1, CENTER_SIZE = 2, CORNER_SIZE = 3 };  // PriorBoxParameter.CodeType

// Decodes x or y of one box. `chosen` is (N, classes, room), and names each box's prior.
KERNEL decode(Index count, Index classes, Index room, const Index* chosen, const float* offsets,
              Index priors_in_set, Index box_classes, const float* priors, Index prior_sets,
              const float* variances, Index code_type, float pixel, Index clip, float clip_x,
              float clip_y, float* boxes) {
  FOR_EACH(i, count) {
    Place at(i, classes, room, 2);
    Index box = i / 2, axis = at.x, p = chosen[box];
    Index slot = (at.n * priors_in_set + p) * box_classes + (box_classes > 1 ? at.c : 0);
    const float* prior = priors + 4 * (at.n % prior_sets * priors_in_set + p);
    float first = variances[4 * p + axis] * offsets[4 * slot + axis];
    float second = variances[4 * p + axis + 2] * offsets[4 * slot + axis + 2];
    float low = prior[axis], high = prior[axis + 2], size = high - low + pixel;
    if (code_type == CENTER_SIZE) {
      float centre = first * size + (low + high + pixel) * 0.5f;
      float reach = (float)exp((double)second) * size * 0.5f;  // CUDA's expf can be 2 ulp off
      low = centre - reach;
      high = centre + reach;
    } else {
      float unit = code_type == CORNER ? 1.0f : size;
      low += first * unit;
      high += second * unit;
    }
    if (clip) {
      float limit = axis ? clip_y : clip_x;
      low = larger(lesser(low, limit), 0.0f);
      high = larger(lesser(high, limit), 0.0f);
    }
    boxes[4 * box + axis] = low;
    boxes[4 * box + axis + 2] = high;
  }
}
