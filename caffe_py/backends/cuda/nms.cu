// A block takes one set's candidates in turn, and its threads share out the survivors so far.
// Set s has the first sizes[s] of its `room` boxes. `survivors` is scratch of the same length.
KERNEL suppress(Index sets, Index room, const float* boxes, const Index* sizes, float threshold,
                float eta, float pixel, Index most, int* survivors, bool* survives) {
  FOR_EACH_JOB(set, sets) {
    const float* candidates = boxes + set * room * 4;
    int* kept = survivors + set * room;
    float allowed = threshold;
    Index count = 0;
    for (Index i = 0; i < sizes[set] && count < most; ++i) {
      Box box = box_at(candidates, i);
      bool suppressed = false;
      FOR_EACH_IN_BLOCK(k, count) {
        if (!(box_iou(box, box_at(candidates, kept[k]), pixel) <= allowed)) suppressed = true;
      }
      if (__syncthreads_or(suppressed)) continue;
      // The thread that notes a survivor is the only one to read that note, so none has to wait.
      if (threadIdx.x == count % blockDim.x) {
        kept[count] = (int)i;
        survives[set * room + i] = true;
      }
      ++count;
      if (allowed > 0.5f) allowed *= eta;
    }
  }
}
