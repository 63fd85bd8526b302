// Winograd's matrices for output tiles of TILE x TILE and filters of KERNEL x KERNEL, from winograd_matrices.py.

#define ALPHA (TILE + KERNEL - 1)

constant float AT[TILE][ALPHA] = {AT_ELEMENTS};
constant float G[ALPHA][KERNEL] = {G_ELEMENTS};
constant float BT[ALPHA][ALPHA] = {BT_ELEMENTS};

// Defines `name(from, to, stride)`: to[i * stride] is row i of the matrix times `from`. Once unrolled,
// the zeros and ones cost nothing; the sum starts at -0, the only value whose addition can be dropped.
#define DEFINE_TRANSFORM(name, matrix, rows, columns)                           \
    INLINE void name(const Channels *from, Channels *to, const int stride) {    \
        _Pragma("unroll") for (int i = 0; i < rows; i++) {                      \
            Channels sum = -0.f;                                                \
            _Pragma("unroll") for (int j = 0; j < columns; j++)                 \
                if (matrix[i][j] != 0) sum = matrix[i][j] * from[j] + sum;      \
            to[i * stride] = sum;                                               \
        }                                                                       \
    }

DEFINE_TRANSFORM(apply_bt, BT, ALPHA, ALPHA)
DEFINE_TRANSFORM(apply_g, G, ALPHA, KERNEL)
DEFINE_TRANSFORM(apply_at, AT, TILE, ALPHA)
