// softmax(scale * q kᵀ + mask) v, without storing the scores. A work-item takes LANES queries of one head, and every
// SHARES-th run of KEYS keys. It keeps the greatest score so far, and scales its sums down whenever that grows.

#define KEYS 8
#define EACH_KEY _Pragma("unroll") for (int j = 0; j < KEYS; j++)

#ifdef TARGET_CPU
#define EACH_FEATURE _Pragma("unroll 4") for (int d = 0; d < FEATURES; d++)
#define FEATURE(row) (row)[d]
#else
#define EACH_FEATURE _Pragma("unroll") for (int d = 0; d < FEATURES; d++)
// A GPU loads four at a time.
#define FEATURE(row) one_of(((global const float4 *)(row))[d / 4], d % 4)
INLINE float one_of(float4 four, const int lane) { return lane == 0 ? four.x : lane == 1 ? four.y : lane == 2 ? four.z : four.w; }
#endif

INLINE Channels weight_of(Channels score, Channels most) { return score - most < -87 ? (Channels)0 : decay(score - most); }

// `sizes` counts the queries, keys and heads. `pitches` and `starts` say where q's, k's and v's features lie in their
// rows. `mask_strides` are for the batch, the head, the query and the key.
kernel void attend(TENSOR(const float, q), TENSOR(const float, k), TENSOR(const float, v), TENSOR(const float, mask),
                   TENSOR(float, out), const int4 sizes, const long4 pitches, const long4 starts,
                   const long4 mask_strides, const float scale) {
    const int queries = sizes.x, keys = sizes.y, heads = sizes.z, share = get_local_id(0) % SHARES;
    const uint groups = (queries + ITEMS / SHARES * LANES - 1) / (ITEMS / SHARES * LANES), job = get_group_id(1);
    const uint group = get_group_id(0) % groups, head = get_group_id(0) / groups % heads, batch = get_group_id(0) / groups / heads;
    const int wanted = (group * ITEMS + get_local_id(0)) / SHARES * LANES, query = MIN(wanted, queries - 1);
    const int left = queries - query;
    global const float *own = DATA(q, job) + ((long)batch * queries + query) * pitches.x + starts.x + head * FEATURES;
    global const float *first_key = DATA(k, job) + (long)batch * keys * pitches.y + starts.y + head * FEATURES;
    global const float *first_value = DATA(v, job) + (long)batch * keys * pitches.z + starts.z + head * FEATURES;
    global const float *masks = DATA(mask, job) + batch * mask_strides.x + head * mask_strides.y + query * mask_strides.z;

    Channels features[FEATURES], sums[FEATURES], most = -FLT_MAX, total = 0;
    EACH_FEATURE features[d] = load_channels(own + d, pitches.x, left), sums[d] = 0;

    for (int start = share * KEYS; start < keys; start += SHARES * KEYS) {
        Channels scores[KEYS], greatest = most;
        global const float *rows[KEYS];
        EACH_KEY scores[j] = 0, rows[j] = first_key + MIN(start + j, keys - 1) * pitches.y;
        EACH_FEATURE EACH_KEY scores[j] = features[d] * FEATURE(rows[j]) + scores[j];
        EACH_KEY {
            global const float *from = masks + MIN(start + j, keys - 1) * mask_strides.w;
            const Channels added = mask_strides.z ? load_channels(from, mask_strides.z, left) : (Channels)*from;
            scores[j] = start + j < keys ? scores[j] * scale + added : (Channels)-INFINITY;
            greatest = MAX(greatest, scores[j]);
        }
        const Channels kept = weight_of(most, greatest);
        most = greatest, total *= kept;
        EACH_KEY {
            total += scores[j] = weight_of(scores[j], most);
            rows[j] = first_value + MIN(start + j, keys - 1) * pitches.z;
        }
        EACH_FEATURE {
            Channels sum = sums[d] * kept;
            EACH_KEY sum = scores[j] * FEATURE(rows[j]) + sum;
            sums[d] = sum;
        }
    }

    global float *to = DATA(out, job) + (((long)batch * queries + query) * heads + head) * FEATURES;
#if SHARES == 1
    const Channels factor = 1 / total;
    EACH_FEATURE store_channels(to + d, (long)heads * FEATURES, left, sums[d] * factor);
#else
    // The work-items of a query put their sums together, and each stores some of the features.
    local float parts[ITEMS][FEATURES + 3];
    local float *mine = parts[get_local_id(0)];
    const int first = get_local_id(0) - share;
    EACH_FEATURE mine[d] = sums[d];
    mine[FEATURES] = most, mine[FEATURES + 1] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    float weights[SHARES];
    total = 0;
#pragma unroll
    for (int i = 0; i < SHARES; i++) most = MAX(most, parts[first + i][FEATURES]);
#pragma unroll
    for (int i = 0; i < SHARES; i++) {
        weights[i] = weight_of(parts[first + i][FEATURES], most);
        total += weights[i] * parts[first + i][FEATURES + 1];
    }
    for (int d = share; d < FEATURES && wanted < queries; d += SHARES) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < SHARES; i++) sum += weights[i] * parts[first + i][d];
        to[d] = sum / total;
    }
#endif
}
