// Exact greedy NMS, within each class or across them. Nothing is sorted and no candidate is dropped: each round finds the
// best one left and suppresses those that it overlaps. The order in which `gather` lists them varies,
// but a key holds the candidate's position too, so the outcome never does.

typedef unsigned long long Key;  // the score's bits, then the inverted position; 0 once suppressed

struct Suppression {
    const Frame* frames;
    const float* candidates;  // [batch, count, width]: x1, y1, x2, y2, score, class, ...
    Key* keys;                // [2, batch, count]: as gathered, and after `suppress_rotated`
    int* passed;              // [batch]; 0 between runs
    float *kept, *results;    // on the device, and pinned: [batch, 1 + max_objects * width], how many and the rows
    int count, width, max_objects;
    int point_size, rotated;  // the columns from 6 are keypoints of this size, or an angle
};

__device__ bool is_wanted(float kind, const Frame& frame) {
    return !frame.classes || (kind >= 0.f && kind < frame.class_count && frame.classes[int(kind)]);
}

__device__ bool are_rivals(const float* a, const float* b, const Frame& frame) { return frame.agnostic || a[5] == b[5]; }

// The filter acts here, so that a class that is left out suppresses nothing and takes none of `max_objects`.
KERNEL gather(const Suppression call) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= call.count) return;
    const long long first = (long long)blockIdx.y * call.count;
    const float* row = call.candidates + (first + index) * call.width;
    const Frame& frame = call.frames[blockIdx.y];
    if (!(row[4] > frame.conf) || !is_wanted(row[5], frame)) return;
    for (int column = 0; column < 5; ++column)
        if (!isfinite(row[column])) return;
    call.keys[first + atomicAdd(call.passed + blockIdx.y, 1)] = Key(__float_as_uint(row[4])) << 32 | ~unsigned(index);
}

__device__ float iou(const float* a, const float* b) {
    const float shared = fmaxf(fminf(a[2], b[2]) - fmaxf(a[0], b[0]), 0.f) * fmaxf(fminf(a[3], b[3]) - fmaxf(a[1], b[1]), 0.f);
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
}

// A rotated box as the Gaussian that has its moments.
struct Gaussian {
    float x, y, xx, yy, xy;

    __device__ Gaussian(const float* row) : x((row[0] + row[2]) / 2.f), y((row[1] + row[3]) / 2.f) {
        const float along = (row[2] - row[0]) * (row[2] - row[0]) / 12.f, across = (row[3] - row[1]) * (row[3] - row[1]) / 12.f;
        const float c = cosf(row[6]), s = sinf(row[6]);
        xx = along * c * c + across * s * s;
        yy = along * s * s + across * c * c;
        xy = (along - across) * c * s;
    }

    __device__ float determinant() const { return fmaxf(xx * yy - xy * xy, 0.f); }

    // ProbIoU: one less the Hellinger distance.
    __device__ float iou(const Gaussian& other) const {
        const float tiny = 1e-7f, dx = x - other.x, dy = y - other.y;
        const float a = xx + other.xx, b = yy + other.yy, c = xy + other.xy, joint = a * b - c * c;
        const float apart = (a * dy * dy + b * dx * dx - 2.f * c * dx * dy) / (4.f * (joint + tiny));
        const float unlike = logf(joint / (4.f * sqrtf(determinant() * other.determinant()) + tiny) + tiny) / 2.f;
        return 1.f - sqrtf(1.f - expf(-fminf(fmaxf(apart + unlike, tiny), 100.f)) + tiny);
    }
};

// Rotated boxes follow upstream's rule for them: any better box suppresses one, whether it is kept or not.
KERNEL suppress_rotated(const Suppression call) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x, passed = call.passed[blockIdx.y];
    if (index >= passed) return;
    Key* keys = call.keys + (long long)blockIdx.y * call.count;
    const auto row_of = [&](Key key) { return call.candidates + ((long long)blockIdx.y * call.count + ~unsigned(key)) * call.width; };
    Key key = keys[index];
    const float* row = row_of(key);
    const Gaussian box(row);
    const Frame& frame = call.frames[blockIdx.y];
    for (int other = 0; other < passed && key; ++other) {
        const float* rival = row_of(keys[other]);
        if (keys[other] > key && are_rivals(rival, row, frame) && box.iou(Gaussian(rival)) > frame.iou) key = 0;
    }
    keys[(long long)gridDim.y * call.count + index] = key;
}

__device__ float to_frame(const float* row, int column, const Frame& frame, const Suppression& call) {
    const int axis = column < 4 ? column % 2 : column >= 6 && call.point_size ? (column - 6) % call.point_size : 2;
    if (axis == 2) return row[column];
    const float value = axis ? (row[column] - frame.offset_y) / frame.gain_y : (row[column] - frame.offset_x) / frame.gain_x;
    return call.rotated ? value : fminf(fmaxf(value, 0.f), axis ? frame.height : frame.width);
}

__device__ Key warp_best(Key key) {
    for (int distance = 16; distance > 0; distance /= 2) key = max(key, __shfl_xor_sync(~0u, key, distance));
    return key;
}

// One block a frame.
KERNEL suppress(const Suppression call) {
    __shared__ Key warps[2][32];  // rounds alternate, so that one barrier a round is enough
    const Frame frame = call.frames[blockIdx.y];
    const float* candidates = call.candidates + (long long)blockIdx.y * call.count * call.width;
    Key* keys = call.keys + (long long)(call.rotated * gridDim.y + blockIdx.y) * call.count;
    const long long first = blockIdx.y * (1 + (long long)call.max_objects * call.width);
    const int passed = call.passed[blockIdx.y], lane = threadIdx.x % 32;
    const auto row_of = [&](Key key) { return candidates + (long long)~unsigned(key) * call.width; };

    Key winner = 0;
    int kept = 0;
    for (; kept < call.max_objects; ++kept) {
        Key best = 0;
        for (int index = threadIdx.x; index < passed; index += blockDim.x) {
            const Key key = keys[index];
            if (key == 0) continue;
            const float *row = row_of(key), *won = row_of(winner ? winner : key);
            if (winner && (key == winner || (!call.rotated && are_rivals(won, row, frame) && iou(won, row) > frame.iou))) keys[index] = 0;
            else best = max(best, key);
        }
        best = warp_best(best);
        if (lane == 0) warps[kept % 2][threadIdx.x / 32] = best;
        __syncthreads();
        winner = warp_best(lane < blockDim.x / 32 ? warps[kept % 2][lane] : 0);
        if (winner == 0) break;

        for (int column = threadIdx.x; column < call.width; column += blockDim.x) {
            const long long target = first + 1 + (long long)kept * call.width + column;
            call.kept[target] = call.results[target] = to_frame(row_of(winner), column, frame, call);
        }
    }
    if (threadIdx.x == 0) {
        call.kept[first] = call.results[first] = kept;
        call.passed[blockIdx.y] = 0;
    }
}
